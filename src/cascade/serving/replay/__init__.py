"""Send a trace to an OpenAI-compatible server, and time its answers."""
