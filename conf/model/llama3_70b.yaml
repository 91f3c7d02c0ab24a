defaults: [base, _self_]
name: llama3_70b
layers: 80
hidden_size: 8192
intermediate_size: 28672
heads: 64
kv_heads: 8
vocab_size: 128256
paper:
  instances: 6
  tensor_parallel: 4
  ttft_slo_s: {chatbot: 2.60, tool_agent: 0.83, coder: 6.08, reasoning: 9.88}
  tpot_slo_s: 0.1
