# What `snakemake measure` asks, and whom. These three take about an hour and a half on one core.
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - HuggingFaceTB/SmolLM2-360M-Instruct
  - ibm-granite/granite-4.0-350m
urls: []                  # an OpenAI-compatible endpoint for each model; with none, vLLM is started for each in turn

workload:
  tokenizer: ${lookups.models[0]}  # sizes the prompts, which are the same for all models; a name, or a tokenizer.json
  languages: [en, ja, zh]
  lengths_tokens: [256, 512, 1024]
  queries: 16             # of each language and length, in each of the two splits
  timed_queries: 1        # of those in the fit split, how many are asked alone and uncached.
  max_output_tokens: 40   # a value has 36 characters
  seed: 0
in_flight: 16             # of the other queries

# For the servers that are started here.
python: .venv-vllm/bin/python
context_tokens: 1152
flags: []
engine: {token_budget: 256, max_seqs: 16}
profile_s: 60
