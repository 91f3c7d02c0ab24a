defaults: [base, _self_]
name: llama3_405b
layers: 126
hidden_size: 16384
intermediate_size: 53248
heads: 128
kv_heads: 8
vocab_size: 128256
paper:
  instances: 12
  tensor_parallel: 4
  ttft_slo_s: {chatbot: 6.20, tool_agent: 1.60, coder: 14.50, reasoning: 21.70}
  tpot_slo_s: 0.2
