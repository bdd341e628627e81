"""A search that picks each round's points from the results so far. Kill it, and run it again: it goes on.

python examples/adaptive_search.py [--local] [--name NAME]
"""

import argparse
import random
import time

import towline

ROUNDS, POINTS = 12, 8


def loss(x: float, y: float) -> float:
    print(f"evaluating {x} {y}")
    time.sleep(0.05)  # stands for a simulation or a training run
    return (x - 3) ** 2 + 2 * (y + 1) ** 2


def search(pool: towline.WorkerPoolExecutor) -> tuple[float, float]:
    # With a seed, the same results lead to the same calls, and those are not made twice.
    rng, best, spread = random.Random(0), (float("inf"), 0.0, 0.0), 4.0
    for number in range(1, ROUNDS + 1):
        xs, ys = ([rng.gauss(centre, spread) for _ in range(POINTS)] for centre in best[1:])
        best, spread = min(best, *zip(pool.map(loss, xs, ys), xs, ys, strict=True)), spread * 0.6
        print(f"round {number}: loss {best[0]:.5f}", flush=True)
    return round(best[1], 1), round(best[2], 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--name", default="adaptive-search")
    given = parser.parse_args()
    with towline.WorkerPoolExecutor(2, local=given.local, name=given.name) as pool:
        print(search(pool))
