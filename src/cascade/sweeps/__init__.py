"""A grid of simulations, run on all cores."""
