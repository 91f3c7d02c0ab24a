"""`cascade explain`: runs a stored simulation again, and reads its event log."""
