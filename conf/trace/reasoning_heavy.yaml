defaults: [base, _self_]
name: reasoning_heavy
