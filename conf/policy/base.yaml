# Every mechanism is off here, which is stock vLLM. Each policy turns some on.
# The keys, with their defaults and meanings, are `Switches` and `PolicyConfig` in src/cascade/config/schema.py.
defaults: [_self_, /cascade_schema/policy@_here_]
name: ???
