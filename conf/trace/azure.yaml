defaults: [base, _self_]
name: azure
