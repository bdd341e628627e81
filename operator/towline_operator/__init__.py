"""The operator: an I/O-free core, and the shells that run it on Kubernetes or on one machine."""
