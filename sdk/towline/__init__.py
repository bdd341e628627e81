"""Run graphs of Python functions and commands on Kubernetes."""
