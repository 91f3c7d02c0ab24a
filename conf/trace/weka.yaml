defaults: [base, _self_]
name: weka
