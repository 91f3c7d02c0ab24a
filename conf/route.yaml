endpoints: []      # the vLLM servers, as [http://HOST:PORT,...]; each says which model it serves
# Among models: laar, fastest_untried, least_in_flight, load_aware or session_affinity.
<<<<<<< HEAD
# Among replicas: llm_d, dynamo, sglang, cache_aware, cache_first, prefill_load, least_requests, session, round_robin
# or random.
router: laar
=======
# Among replicas: llm_d, dynamo, sglang, cache_aware, prefill_load, least_requests, session, round_robin or random.
router: laar       # the rule that picks an endpoint; docs/routing.md has them all
>>>>>>> main
fitted: null       # the file of LAAR's coefficients, which laar and fastest_untried need
alpha: 0.7         # what a token in flight costs, beside one of the request's own
index_tokens: null # of past prompts, remembered for each endpoint; null takes the size of its KV cache
max_body_mb: 8     # a larger request is refused
poll_s: 0.05       # between readings of an endpoint's metrics, as in llm-d
poll_timeout_s: 5  # an endpoint that takes longer is dropped, until it answers again

policy:            # a policy file, whose route() picks among replicas: see docs/own-policy.md
  path: null
  params: {}       # values for the names in its class Params
seed: 0            # for what that file draws

picker:            # where Envoy calls the picker; port 0 takes a free one
  host: 127.0.0.1
  port: 9002

envoy:             # where clients call Envoy
  host: 127.0.0.1
  port: 8080
  timeout_s: 3600  # the time allowed for a whole reply
  binary: null     # Envoy's program, to start and stop it with the picker

out: results/route # the folder for envoy.yaml
