# The LAAR paper's experiment, replayed from measured answers. The study's own keys do not reach it.
measurements: data/measurements/lookups_cpu  # or what `snakemake measure` wrote, such as results/default/lookups

max_attempts: 10
in_flight: 8
alpha: 0.7         # what a token in flight costs LAAR, beside one of the request's own
requests: 160      # of each language and length, rounded up to whole passes over its held-out queries
resamples: 1000    # of the bootstrap
seed: 0

open_loop:         # both papers joined
  loads: [0.3, 0.5, 0.7, 0.9, 1.1]  # times what LAAR can serve under FCFS
  policies: [fcfs, cascade]
  sequences: 5     # of arrivals, which every router meets at every load
  requests: 600    # in each, in whole passes too
  slo_scale: 3     # the SLO on TTCA, times the p90 latency of an attempt on an idle instance

live:              # for `snakemake live_retries`
  url: http://127.0.0.1:8080  # a running `cascade route`...
  router: laar                # ...and its router
  requests: 24
