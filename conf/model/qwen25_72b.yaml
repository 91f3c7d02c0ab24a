defaults: [base, _self_]
name: qwen25_72b
layers: 80
hidden_size: 8192
intermediate_size: 29568
heads: 64
kv_heads: 64  # multi-head attention, as in the paper's Table I; the released model has 8
vocab_size: 152064
paper:
  instances: 9
  tensor_parallel: 4
  ttft_slo_s: {chatbot: 1.83, tool_agent: 0.35, coder: 3.49, reasoning: 4.23}
  tpot_slo_s: 0.05
