"""The files under `TOWLINE_HOME`, through which a client and the engine of a local run communicate.

`home` is the database that takes the place of the API server. `pool_statuses` holds the status of pools.
"""
