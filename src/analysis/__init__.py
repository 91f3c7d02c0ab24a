"""Internal: the pipeline that reproduces the two papers, and checks the simulator."""
