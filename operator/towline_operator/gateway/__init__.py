"""The operator's HTTP server: the link to each worker, and the data of each Dispatch."""
