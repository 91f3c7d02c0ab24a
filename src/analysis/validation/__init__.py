"""The simulator against a live vLLM engine: a plan fixed beforehand, its runs, and their comparison."""
