title: One assumption changed at a time
grid:
  - {model: "${study.model}", seeds: "${study.sensitivity.studied_seeds}", vary: "${study.sensitivity.policy_keys}"}
  - {model: "${study.model}", seeds: "${study.sensitivity.studied_seeds}", vary: "${study.sensitivity.assumptions}",
     policy: "${study.sensitivity.paper_policies}"}
  - {model: "${study.other_models}", seeds: "${study.sensitivity.other_seeds}", vary: "${study.sensitivity.policy_keys}"}
  - {model: "${study.other_models}", seeds: "${study.sensitivity.other_seeds}", vary: "${study.sensitivity.assumptions}",
     policy: "${study.sensitivity.paper_policies}"}
  - {model: "${study.models}", point: matched, vary: "${study.sensitivity.policy_keys}"}
  - {model: "${study.models}", point: matched, vary: "${study.sensitivity.assumptions}",
     policy: "${study.sensitivity.matched_policies}"}

figures:
  tier2_waits:
    draw: variations:tier2_waits
    where: {variant: policy.reserved_share}
    needs: {main: {trace: "${study.trace}", policy: "${study.policy}"}}
  sensitivity: {draw: "variations:sensitivity"}
