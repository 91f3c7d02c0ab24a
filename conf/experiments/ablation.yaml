title: One mechanism of the studied policy changed at a time
point: [paper, matched]
grid:
  model: ${study.models}
  variants: ${study.ablations}

figures:
  ablation: {draw: "variations:ablation", needs: {main: {trace: "${study.trace}"}}}
