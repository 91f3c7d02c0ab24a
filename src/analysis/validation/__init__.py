"""The simulator against live runs of vLLM, and against oracles."""
