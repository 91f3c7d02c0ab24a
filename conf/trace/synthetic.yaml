# Generated requests, all due at once unless load.rate_rps or load.concurrency spaces them.
defaults: [base, _self_]
name: synthetic
requests: 1000
input_tokens: 1024
output_tokens: 128
