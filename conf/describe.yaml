defaults:
  - trace: mixed
  - _self_

seed: 0
export: null  # a folder to write the stand-in to
