# A real vLLM engine, and how long to profile it. The defaults suit a CPU.
server:
  python: .venv-vllm/bin/python               # any Python that has vLLM and this package
  model: HuggingFaceTB/SmolLM2-135M-Instruct  # a name on Hugging Face, or a folder
  context_tokens: 1024
  flags: []                                   # more for `vllm serve`, such as ['--tensor-parallel-size=4']

engine:
  token_budget: 64
  max_seqs: 32

duration_s: 120
