# A published scheduler. Its file has its rules, its switches and its credit.
defaults: [base, _self_]
name: lars
path: pkg://baselines/lars.py
