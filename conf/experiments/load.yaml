title: Rising load on the studied model
grid:
  - {model: "${study.model}", point: [paper, matched], policy: "${study.policies}",
     vary: &loads {load_qps: "${experiment.load_qps}"}}
  - {model: "${study.model}", policy: "${study.policies}", seeds: "${study.claim_seeds}", vary: *loads}

figures:
  fig14_load: {draw: "robustness:load"}
  fig15_load_ttft:
    draw: robustness:load_ttft
    needs: {main: {trace: "${study.trace}", model: "${study.model}", point: paper, policy: "${study.policy}"}}
