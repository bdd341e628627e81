"""The worker's data. `store` transfers objects, and `cache` keeps copies of them on the local disk,
which it shares with its `neighbours`.

`bundles` unpacks users' code from the cache, and `logs` uploads what tasks print. `sources` fetches
users' URLs and `targets` publishes to them, through `https` and `buckets`.
"""
