"""The formats of the object store, which holds what is too large for etcd.

`layout` says under which key each object lies. `contents`, `cache` and `archive` say what objects hold.
`files` writes to a store that is a directory, and `s3_errors` reads the errors of one that is a bucket.
`mtime_checksums` tells whether a file has changed since it was hashed, and `fingerprints` whether a task's
input files have changed since it ran.
"""
