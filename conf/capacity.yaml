# The capacity rule: what a cluster must keep to.
attainment: 0.9  # the share of every input-length bin that must meet both SLOs
ttft_p99_s: 60   # the most that the p99 TTFT of all requests may be, Tier 2 included
tolerance: 0.01  # how finely the highest rate is found, relative to it
