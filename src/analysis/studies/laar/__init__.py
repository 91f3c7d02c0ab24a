"""Time to correct answer: its analysis, and the experiments that replay measured outcomes."""
