defaults: [base, _self_]
name: mooncake
