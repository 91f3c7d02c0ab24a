# trace=my_trace. For a log of your own, start from `base`, and give its `path` in place of the keys below.
defaults: [synthetic, _self_]
requests: 500
input_tokens: 4096
output_tokens: 256
shared_prefix_tokens: 2048
