title: The highest rate that each policy carries
find: capacity
grid:
  model: ${study.models}
  trace: ${study.capacity_traces}
  policy: ${study.policies}

figures:
  capacity: {draw: "robustness:capacity"}
