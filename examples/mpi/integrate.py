"""An ordinary MPI program: each rank sums a share of an integral whose value is pi."""

import json
import os
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
steps = world.bcast(int(sys.argv[1]) if world.rank == 0 else None)
share = sum(4 / (1 + ((step + 0.5) / steps) ** 2) for step in range(world.rank, steps, world.size))
pi = world.reduce(share / steps)
workers = world.gather(os.environ.get("TOWLINE_WORKER"))
if world.rank == 0:
    print(json.dumps({"pi": round(pi, 8), "ranks": world.size, "workers": len(set(workers))}))
