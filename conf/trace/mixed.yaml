defaults: [base, _self_]
name: mixed
