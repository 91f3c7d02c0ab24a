# The Snakemake pipeline. `model`, `trace` and `policy` are what it studies closely.
defaults:
  - config
  - lookups: cpu
  - retries@retries
  - experiment: paper
  - validate@validate
  - _self_
