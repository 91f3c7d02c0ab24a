"""The released name of `cascade.live.cpu`."""
