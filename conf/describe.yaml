defaults:
  - trace: mixed  # the requests; trace.path reads a file of your own
  - _self_

seed: 0       # of the stand-in trace and the mixes
export: null  # a folder to write the stand-in to
