"""Checks of the simulator against schedulers that others wrote."""
