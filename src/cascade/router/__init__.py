"""An Envoy Endpoint Picker, with LAAR for several models and the simulator's routers for replicas."""
