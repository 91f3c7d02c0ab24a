# Where the released model differs from the paper's Table I.
kv_heads: 8
