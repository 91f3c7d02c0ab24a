# The Snakemake pipeline. `model`, `trace` and `policy` are what it studies closely.
defaults:
  - config
  - lookups: cpu
  - retries@retries
  - inferred@inferred
  - league@league
  - validate@validate
  - validate_timed@validate_timed
  - _self_
  - experiment: paper

gpu_accuracy: true  # whether `all` scores the simulator on published GPU measurements
