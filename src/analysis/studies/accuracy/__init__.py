"""The simulator against published measurements of vLLM on real GPUs."""
