title: Cascade+ against Cascade, and against baselines that are tuned too
# No grid: the rule `compare_capacities` searches for each baseline's best token budget.
figures:
  beyond_capacity: {draw: "plus:run_plus_capacity", needs: {beyond: {}}}
