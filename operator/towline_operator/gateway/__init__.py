"""The operator's HTTP server, for workers and clients. `app` lists its routes.

`link` is each worker's WebSocket, `data` and `cache` serve the store, and `callers` authorizes requests.
`transfers` is a second server, for large objects.
"""
