title: What each tier of the KV cache adds
common: ${experiment.fleet.setting}
grid:
  - &agentic
    trace: agentic
    seeds: ${experiment.fleet.seeds}
    load: ${experiment.fleet.sessions}
    load.concurrency: ${experiment.fleet.tiers.concurrency}
    policy: &policies [fcfs, fcfs_prefetch, "${study.policy}"]
    variants: &tiers
      HBM alone: {memory: {dram_gb: 0, nvme_gb: 0}}
      + DRAM: {memory: {nvme_gb: 0}}
      + DRAM of 2 TB: {memory: {dram_gb: 2000, nvme_gb: 0}}
      + DRAM + NVMe: {}
      both, timed writes: {memory: {timed_writes: true}}
      both, shared: {memory: {pools: shared}}
  - {<<: *agentic, trace: "${study.present.weka}", seeds: 1}
  - trace: ${study.present.mooncake}
    load.speedup: ${experiment.fleet.tiers.speedup}
    policy: *policies
    variants: *tiers

figures:
  fleet_tiers: {draw: "analysis.studies.fleet.tiers:draw"}
