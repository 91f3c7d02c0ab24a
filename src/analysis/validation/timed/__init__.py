"""The simulator against real vLLM with modelled step times, at the paper's scale."""
