# Every mechanism is off here, which is stock vLLM. Each policy turns some on.
name: ???
order: arrival             # of the waiting queue: arrival, deadline, length or budget
overtake: false            # a more urgent request goes ahead of a started prefill, which keeps its blocks
demote_on_arrival: false   # a request that arrives with no budget goes to Tier 2
demote_expired: false      # so does one whose budget runs out later
promote: false             # a Tier-2 request whose budget turns positive returns to Tier 1
reserved_share: 0.0        # of tokens and slots, kept for Tier 2 while it has work
background_restore: false  # restores do not stall the step
stage_on_arrival: false    # a background restore starts its NVMe hop on arrival, not at dispatch
bound_restore: false       # restore only what the budget affords (Eq. 7), and recompute the rest
tier2_restores: false      # lift that bound for Tier 2, to which it gives nothing
preempt_by_budget: false   # evict the prefill with the largest budget, not the newest resident
spill: false               # a victim's blocks go to DRAM if its budget allows
max_token_budget: 0        # a step may grow from engine.token_budget to this many tokens...
tpot_share: 1.0            # ...while its decodes' mean TPOT stays within this share of the tightest target
gather_share: 0.0          # prefills wait up to this share of the tightest TTFT target, to share one step
tier2_headroom: 0.0        # beyond its reserve, Tier 2 is admitted only while this share of slots and HBM is free
route_by_load: false       # the cache-aware router weighs slots and HBM in use above hits
path: null                 # a Python file whose rules replace this policy's: see docs/own-policy.md
guardband: null            # γ, in place of the fitted one
estimate_noise: 0.0        # σ of a log-normal error added to each request's estimate
