"""The `inferred` operating point: what the paper leaves unknown, fitted to its FCFS figures alone."""
