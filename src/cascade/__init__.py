"""SLO-aware LLM serving."""
