# Cascade's two tiers in deadline order, with unbounded restores and vLLM's preemption.
defaults: [fcfs_prefetch, _self_]
name: edf_demote
order: deadline
overtake: true
demote_on_arrival: true
demote_expired: true
promote: true
reserved_share: 0.05
