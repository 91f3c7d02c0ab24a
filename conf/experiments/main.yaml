# The paper's experiments are written as a user's are: see docs/experiments.md.
# `experiment.*` is conf/experiment/paper.yaml, and `study.*` is what `model=`, `trace=` and `policy=` leave of it.
title: Every policy on every model and trace
grid:
  - {point: paper, model: "${study.models}", policy: "${study.policies}",
     trace.fraction: "${study.headline_fraction}", keep_requests: true}
  - {point: paper, model: "${study.models}", policy: fcfs,
     trace.fraction: "${study.headline_fraction}", seeds: "${study.headline_seeds}", keep_requests: true}
  - {point: paper, model: "${study.models}", policy: "${study.policies}",
     trace.fraction: "${study.headline_fraction}", seeds: "${study.headline_seeds}"}
  - {point: matched, model: "${study.models}", policy: "${study.policies}", keep_requests: true}
  - {point: matched, model: "${study.models}", policy: "${study.policies}", seeds: "${study.claim_seeds}"}
  - {point: matched, model: "${study.models}", trace: "${study.other_workloads}", policy: "${study.policies}",
     seeds: "${study.claim_seeds}"}
  - {point: matched, model: "${study.models}", trace: "${study.other_public_traces}", policy: "${study.policies}"}

figures:
  fig01_goodput_fairness: {draw: "goodput:goodput_against_fairness", where: &studied {trace: "${study.trace}"}}
  fig05_blocking_and_budget:
    draw: motivation:blocking_and_budget
    where: {trace: "${study.trace}", policy: fcfs}
  fig08_goodput: {draw: "goodput:goodput"}
  fig09_ttft_by_class:
    draw: breakdowns:ttft_by_class
    where: {trace: "${study.trace}", model: "${study.model}"}
  fig10_fairness: {draw: "goodput:fairness"}
  fig11_violation_causes: {draw: "breakdowns:violation_causes", where: *studied, needs: {free_restores: {}}}
  fig12_violations_by_length: {draw: "breakdowns:violations_by_length", where: *studied}
  fig16_attainment_by_class: {draw: "breakdowns:attainment_by_class", where: *studied}
  public_traces: {draw: "goodput:public_traces", where: {trace: [mooncake, azure]}, optional: true}
