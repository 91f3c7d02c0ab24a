defaults: [base, _self_]
name: edf
order: deadline
