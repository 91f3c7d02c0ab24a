"""What a run gives back, whether simulated or live: its requests, SLOs, metrics and files."""
