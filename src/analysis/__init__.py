"""Internal: experiments, metrics, figures and tracking."""
