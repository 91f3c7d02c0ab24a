title: The paper's ten traces on its instance counts, at their recorded rates
seeds: ${study.claim_seeds}
grid:
  - {model: "${study.models}", policy: "${study.ratio_policies}"}
  - {model: "${study.models}", trace: "${study.other_workloads}", policy: "${study.ratio_policies}"}
