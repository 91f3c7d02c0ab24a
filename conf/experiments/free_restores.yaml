title: Restores that take no time
point: [paper, matched]
grid:
  model: ${study.models}
  policy: [fcfs, "${study.policy}"]
  variants:
    free_restores:
      memory: {dram_gb_s: 1e12, nvme_gb_s: 1e12, dram_latency_ms: 0, nvme_latency_ms: 0}
