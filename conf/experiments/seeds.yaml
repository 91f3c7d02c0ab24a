title: The studied trace on each seed
grid:
  - {model: "${study.models}", point: paper, policy: "${study.policies}",
     trace.fraction: "${study.headline_fraction}", vary: {seed: "${study.headline_seeds}"}}
  - {model: "${study.models}", point: matched, policy: "${study.policies}", vary: {seed: "${study.claim_seeds}"}}

figures:
  seeds: {draw: "variations:seeds"}
