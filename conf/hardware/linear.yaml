# A step takes base_ms + per_token_ms × batched tokens. Memory and precisions are GB200's.
defaults: [gb200, _self_]
name: linear
system: null
vllm_version: null
base_ms: 7.0         # the fixed time of a step. Assumed: round numbers near Llama-3-70B on GB200
per_token_ms: 0.025  # the time that each batched token adds
