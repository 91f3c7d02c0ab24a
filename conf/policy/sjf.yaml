defaults: [base, _self_]
name: sjf
order: length
