defaults: [config, capacity@capacity, _self_]
policies: null         # to compare, such as [fcfs,cascade]; only `policy` unless given, or grid.policies under search=all
gpus: null             # to compare, such as [gb200,h100]; only `hardware` unless given
tensor_parallel: null  # GPUs to an instance, one for each of `gpus`; model.tensor_parallel unless given
prices: null           # of one GPU for an hour, one for each of `gpus`; a search otherwise takes assumed_prices
max_instances: 1024    # the largest fleet to try
search: null           # all, or a list of tensor_parallel, token_budget, max_seqs, router, pools and prefill: find the cheapest fleet, and write the commands that start it
grid:                  # what a search tries, beside the value that the usual key has
  tensor_parallel: [1, 2, 4, 8]                    # the widths to try
  token_budget: [256, 384, 512, 1024, 2048, 8192]  # the token budgets to try
  max_seqs: [64, 128, 256]                         # the slots to try
  router: [cache_aware, least_requests, llm_d, round_robin]  # the routers to try
  pools: [[0, 0], [500, 0], [500, 8000]]           # the GB of DRAM and of NVMe to try, for each instance
  policies: [fcfs, cascade, cascade_plus]          # what search=all tries, unless you give policy or policies
assumed_prices:        # of one such GPU for an hour, in US dollars: a round figure that we assumed, and no vendor's quote
  a100: 1.5
  l40s: 1.0
  rtx_pro_6000: 2.0
  h100: 2.5
  h200: 3.5
  b200: 5.5
  b300: 7.0
  gb200: 8.0
  gb300: 9.0
  other: 2.5           # of any other GPU, and of hardware=linear
pool_prices:           # they count where pools are searched, or where you give one
  dram_gb: 0.003       # of one GB of DRAM for an hour; assumed, in US dollars
  nvme_gb: 0.0001      # of one GB of NVMe for an hour; assumed, in US dollars
checkpoint: null       # the MODEL of `vllm serve`, a folder or a name on Hugging Face; it follows the model unless given
workers: null          # the processes of a search; one for each core unless given
out: results/plan
