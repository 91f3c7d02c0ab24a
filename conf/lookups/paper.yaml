# The LAAR paper's five models and lengths, for an 80 GB GPU. We have not run it.
defaults: [cpu, _self_]

models:
  - ibm-granite/granite-3.1-2b-instruct
  - ibm-granite/granite-3.1-8b-instruct
  - microsoft/Phi-3-mini-128k-instruct
  - microsoft/Phi-3-medium-128k-instruct
  - tokyotech-llm/Llama-3.1-Swallow-8B-Instruct-v0.2  # the paper names no version

workload:
  lengths_tokens: [4096, 8192, 16384, 32768, 65536]
  queries: 50
  timed_queries: 50

context_tokens: 81920     # the tokenizers differ
engine: {token_budget: 8192, max_seqs: 32}
profile_s: 300
