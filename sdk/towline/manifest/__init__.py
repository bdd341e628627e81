"""Manifests: reading them as kubectl does, checking them, and making them ready to send."""
