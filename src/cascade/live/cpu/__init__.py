"""PyTorch in place of the compiled CPU kernels that vLLM's published wheel leaves out.

The scheduler, the KV cache manager, the model and the API server stay vLLM's own.
"""
