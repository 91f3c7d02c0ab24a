defaults: [base, _self_]
name: uniform
