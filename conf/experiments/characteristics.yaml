title: The models, the traces and the estimator, apart from any policy
# No grid: the rule `characterize` computes these.
figures:
  fig04_restore_by_tier:
    draw: motivation:restore_by_tier
    needs: &needs
      characteristics: {}
      main: {trace: "${study.trace}", model: "${study.model}", point: paper, policy: "${study.policy}"}
  fig07_estimator: {draw: "motivation:estimator", needs: *needs}
