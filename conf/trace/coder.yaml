defaults: [base, _self_]
name: coder
