# model=my_model. Each file here is a choice under its own name, so copy or rename this one.
defaults: [base, _self_]
config: Qwen/Qwen3-32B  # or the path of a config.json
tensor_parallel: 2
