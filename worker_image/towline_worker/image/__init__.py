"""Lets the worker run in any image, from a runtime that an init container copies into the pod.

`towline_worker.assembly` builds that runtime. `foreign` makes up for what the image lacks, and `pythons`
finds the image's own Python for the tasks.
"""
