title: Goodput against load, on the paper's instance counts
seeds: ${study.claim_seeds}
grid:
  model: ${study.models}
  policy: ${study.curve_policies}
  vary: {load.speedup: "${study.curve_speedups}"}

figures:
  goodput_against_load: {draw: "goodput:load_curve"}
