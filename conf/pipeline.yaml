# The Snakemake pipeline. `model`, `trace` and `policy` are what it studies closely.
defaults:
  - config
  - lookups: cpu
  - retries@retries
  - inferred@inferred
  - experiment: paper
  - validate@validate
  - _self_
