"""The object store for values, files, code and logs: a `directory` or a `bucket`, behind `base`."""

from pathlib import Path

from towline_operator.store.base import Store
from towline_operator.store.directory import DirectoryStore

__all__ = ["Store", "open_store"]


def open_store(url: str) -> Store:
    """`url` is a directory, or a bucket and a prefix in it."""
    if url.startswith(("s3://", "gs://", "az://")):
        from towline_operator.store.bucket import BucketStore  # a local run need not load obstore

        return BucketStore(url)
    if "://" in url:
        raise ValueError(f"the store must be a directory or s3://, gs:// or az://BUCKET/PREFIX, not {url!r}")
    return DirectoryStore(Path(url))
