"""The Kubernetes shell: it turns objects into events, and commands into requests. It decides nothing."""
