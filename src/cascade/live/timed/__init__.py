"""Real vLLM with modelled step times: its API server, engine and scheduler run, and no kernel does."""
