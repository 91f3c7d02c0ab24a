name: ???
path: null           # any trace file, in place of the named one; the format is detected
block_tokens: null   # tokens to a prefix id in that file; inferred unless given
heavy_recipe: table  # heavy mixes as Table II counts them, or as the paper's `text` describes them
fraction: 1.0        # keep only this first part of the trace's duration
requests: null       # keep about this many, as whole conversations drawn at random
input_scale: 1.0     # shorten prompts by this factor, keeping the prefixes that they share
output_scale: 1.0
