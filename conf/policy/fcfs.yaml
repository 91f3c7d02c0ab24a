defaults: [base, _self_]
name: fcfs
