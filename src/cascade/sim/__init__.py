"""The simulator. docs/simulator.md follows a request through these modules."""
