name: ???               # a label for the results
config: null            # a Hugging Face config.json, its folder, or a name such as openai/gpt-oss-120b
tensor_parallel: 4      # GPUs to an instance
expert_parallel: false  # spread whole experts over those GPUs, in place of a slice of each
layers: ???             # the number of layers
hidden_size: ???        # the width of the residual stream
intermediate_size: ???  # width of the gated MLP
heads: ???              # attention heads
kv_heads: ???           # key and value heads
head_dim: 128           # the width of a head
vocab_size: ???         # tokens in the vocabulary
context_tokens: 131072  # prompt plus output, at most
paper: null             # the paper's cluster and its Table III targets, where it gives them
