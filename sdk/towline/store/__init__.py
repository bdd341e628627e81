"""The store: immutable objects that do not belong in etcd."""
