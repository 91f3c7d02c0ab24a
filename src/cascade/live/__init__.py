"""Real vLLM servers: starting one, recording its steps, and sending it a trace."""
