# A step takes base_ms + per_token_ms × batched tokens. Memory and precisions are GB200's.
defaults: [gb200, _self_]
name: linear
system: null
vllm_version: null
base_ms: 7.0         # assumed: round numbers near Llama-3-70B on GB200
per_token_ms: 0.025
