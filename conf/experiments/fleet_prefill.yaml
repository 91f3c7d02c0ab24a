title: Co-located against separate prefill and decode, on the same GPUs
common: ${experiment.fleet.setting}
grid:
  - &agentic
    trace: agentic
    seeds: ${experiment.fleet.seeds}
    load: ${experiment.fleet.sessions}
    load.concurrency: ${experiment.fleet.prefill.concurrency}
    policy: &policies [fcfs, fcfs_prefetch, edf_demote, "${study.policy}"]
    variants: ${experiment.fleet.prefill.colocated}
  - &weka {<<: *agentic, trace: "${study.present.weka}", seeds: 1}
  - &mooncake
    trace: ${study.present.mooncake}
    load.speedup: ${experiment.fleet.prefill.speedup}
    policy: *policies
    variants: ${experiment.fleet.prefill.colocated}

  # The hand-off's share of TTFT comes from the requests.
  - {<<: *agentic, variants: &separate "${experiment.fleet.prefill.separate}", keep_requests: true}
  - {<<: *weka, variants: *separate, keep_requests: true}
  - {<<: *mooncake, variants: *separate, keep_requests: true}

figures:
  fleet_prefill: {draw: "analysis.studies.fleet.prefill:draw"}
