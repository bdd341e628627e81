"""A Dask DataFrame group-by. The partitions are made and shuffled on workers, and only the answer comes back.

python examples/group_by.py [--cluster]
"""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd

import towline


def trips_of(month):
    """Stands in for reading one file."""
    number = np.arange(30_000)
    barge = np.array(["Ada", "Bess", "Clara"])[number % 3]
    return pd.DataFrame({"barge": barge, "tonnes": 10 * (number % 3) + number % 7 + month})


if __name__ == "__main__":
    trips = dd.from_map(trips_of, range(1, 5))
    medians = trips.groupby("barge")["tonnes"].median()
    with towline.WorkerPoolExecutor(max_workers=2, local="--cluster" not in sys.argv):
        print(medians.compute(scheduler=towline.dask.get).sort_index().to_dict())
