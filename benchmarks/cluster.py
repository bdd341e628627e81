"""Measures Towline on the cluster of the current kubeconfig. docs/performance.md has the method."""

from functools import partial

from benchmarks import balance, futures, growth, large, neighbour, overhead, rounds, soak
from benchmarks.cluster_stage import ClusterStage
from tests.e2e.kubectl import fresh_namespace

WORKLOADS = overhead.WORKLOADS | balance.WORKLOADS | growth.WORKLOADS | {"futures": futures.on_cluster}
WORKLOADS |= large.CLUSTER
WORKLOADS |= {"neighbour": partial(neighbour.longest_hop, tasks=10_000)}


def main() -> None:
    chosen = rounds.choose(__doc__, WORKLOADS | soak.WORKLOADS, default=list(WORKLOADS))
    with fresh_namespace() as kubectl:
        rounds.measure(ClusterStage(kubectl), *chosen)


if __name__ == "__main__":
    main()
