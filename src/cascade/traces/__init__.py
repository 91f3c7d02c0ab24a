"""Traces: readers, the prefix tree, the workloads and the stand-in."""
