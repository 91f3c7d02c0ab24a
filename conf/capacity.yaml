# The capacity rule: what a cluster must keep to.
attainment: 0.9  # in every input-length bin
ttft_p99_s: 60   # of all requests, Tier 2 included
tolerance: 0.01  # relative, of the highest rate
