# The simulator against real vLLM with modelled step times. The study's own model, trace and policy keys do not reach it.
measurements: data/measurements/llama3_70b_timed  # what is drawn when a run has measured nothing

model: llama3_70b
hardware: gb200
trace: {name: mixed, requests: 600, input_scale: 1.0, output_scale: 0.1}
seed: 101                     # no policy was tuned on it, and no other study uses it
policies: [fcfs, edf, sjf, cascade, cascade_plus]
low_load: 0.7                 # times FCFS's simulated capacity
high_load: 1.3

fleet:                        # behind Envoy and the picker, at both loads
  policy: fcfs
  instances: 2
  router: dynamo
  control_router: round_robin # a second fleet, whose routes no timing can change; null leaves it out
  envoy: .venv/bin/envoy      # Envoy's program

slowdown: 6                   # steps, targets and the gaps between arrivals all last this many times as long
servers_at_once: 8            # each takes about 1.5 GB
python: .venv-vllm/bin/python # any Python that has vLLM and this package
