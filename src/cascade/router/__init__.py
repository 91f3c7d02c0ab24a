"""LAAR and its baselines as an Envoy Endpoint Picker."""
