name: ???            # a label for the results
path: null           # any trace file, or a folder of Weka's, in place of the named one; the format is detected
columns:             # the column of trace.path that has this role; found by its name unless given, and "" reads none
  time: null
  input_tokens: null
  output_tokens: null
  class: null
  prefix_ids: null
  session: null
  delay: null
  tenant: null
sessions: true       # false reads that file's rows as unrelated requests, with no turns, delays or tenants
history: null        # included in a later turn's length, or to be `added` to it; inferred unless given
cached_tokens: null  # included in its input, or to be `added` to it; inferred unless given
block_tokens: null   # tokens to one of its prefix ids; inferred unless given
time_unit: null      # of its times: days, s, ms, us or ns; inferred unless given
time_format: null    # of date-times that are not ISO, as for strptime: '%d/%m/%Y %H:%M:%S'
decimal_mark: null   # point or comma, if a number such as 1.300 could be read either way
heavy_recipe: table  # heavy mixes as Table II counts them, or as the paper's `text` describes them
fraction: 1.0        # keep only this first part of the trace's duration
requests: null       # keep about this many, as whole conversations drawn at random; synthetic and agentic make this many
input_scale: 1.0     # shorten prompts by this factor, keeping the prefixes that they share
output_scale: 1.0    # shorten replies by this factor
# For trace=synthetic only:
input_tokens: null       # of each synthetic prompt, its shared prefix included
output_tokens: null      # of each synthetic reply
length_range: 1.0        # 0.8 draws each synthetic length uniformly from 0.8 to 1 times the given one
shared_prefix_tokens: 0  # that each synthetic prompt opens with; only full 16-token blocks are shared
prefix_groups: 1         # how many different such prefixes there are
