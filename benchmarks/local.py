"""Measures Towline on this machine, beside its peers. docs/performance.md has the method."""

import os
import tempfile
from functools import partial

from benchmarks import balance, crowds, futures, growth, large, neighbour, rounds, soak, versus
from benchmarks.local_stage import LocalStage

WORKLOADS = versus.WORKLOADS | balance.WORKLOADS | growth.WORKLOADS | crowds.WORKLOADS | futures.WORKLOADS
WORKLOADS |= large.LOCAL
WORKLOADS |= {"neighbour": partial(neighbour.longest_hop, tasks=100_000)}


def main() -> None:
    chosen = rounds.choose(__doc__, WORKLOADS | soak.WORKLOADS | futures.OTHERS, default=list(WORKLOADS))
    os.nice(10)  # for the peers, and so for Towline too
    with tempfile.TemporaryDirectory(prefix="towline-") as home:
        os.environ["TOWLINE_HOME"] = home
        rounds.measure(LocalStage(), *chosen)


if __name__ == "__main__":
    main()
