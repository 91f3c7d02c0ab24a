title: Routers against load
common: ${experiment.fleet.setting}
grid:
  - &agentic
    trace: agentic
    seeds: ${experiment.fleet.seeds}
    load: ${experiment.fleet.sessions}
    load.concurrency: ${experiment.fleet.routers.concurrency}
    policy: fcfs
    cluster.router: &routers
      [cache_aware, prefill_load, llm_d, dynamo, sglang, session, least_requests, round_robin, random, cache_first]
  - &weka {<<: *agentic, trace: "${study.present.weka}", seeds: 1}
  - &mooncake
    trace: ${study.present.mooncake}
    load.speedup: ${experiment.fleet.routers.speedup}
    policy: fcfs
    cluster.router: *routers

  # On a recorded trace, a seed changes only the routers that draw at random.
  - {<<: *weka, cluster.router: [llm_d, random], seeds: "${experiment.fleet.seeds}"}
  - {<<: *mooncake, cluster.router: [llm_d, random], seeds: "${experiment.fleet.seeds}"}

  # For contrast, the paper's pools.
  - {<<: *agentic, cluster.router: [cache_aware, round_robin], memory.pools: shared}
  - {<<: *weka, cluster.router: [cache_aware, round_robin], memory.pools: shared}
  - {<<: *mooncake, cluster.router: [cache_aware, round_robin], memory.pools: shared}

figures:
  fleet_routers: {draw: "analysis.studies.fleet.routers:draw"}
