defaults: [config, _self_]

server:
  url: http://127.0.0.1:8000  # where the server listens
  model: null        # the name to ask for; the first that the server lists, unless given
  vllm_fields: true  # send ignore_eos, return_token_ids, continuous_usage_stats, and each request's class and SLO in vllm_xargs
  timeout_s: 3600    # a request that takes longer has failed

out: results/replay
