title: Fewer instances at the same load
grid:
  - {model: "${study.figure13_models}", point: [paper, matched], policy: "${study.policies}",
     vary: &fewer {fewer_instances: "${study.fewer_instances}"}}
  - {model: "${study.figure13_models}", policy: "${study.policies}", seeds: "${study.claim_seeds}",
     vary: *fewer}

figures:
  fig13_fewer_instances: {draw: "robustness:fewer_instances"}
