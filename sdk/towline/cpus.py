"""`os.process_cpu_count`, which Python has only from 3.13."""

import os


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
