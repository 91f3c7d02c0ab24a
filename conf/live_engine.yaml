# A real vLLM engine, and how long to profile it. The defaults suit a CPU.
server:
  python: .venv-vllm/bin/python               # any Python that has vLLM and this package
  model: HuggingFaceTB/SmolLM2-135M-Instruct  # a name on Hugging Face, or a folder
  context_tokens: 1024                        # the server's --max-model-len
  flags: []                                   # more for `vllm serve`, such as ['--tensor-parallel-size=4']

engine:
  token_budget: 64  # the server's --max-num-batched-tokens
  max_seqs: 32      # the server's --max-num-seqs

duration_s: 120     # how long to measure
