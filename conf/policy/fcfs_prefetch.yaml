defaults: [base, _self_]
name: fcfs_prefetch
background_restore: true
stage_on_arrival: true
