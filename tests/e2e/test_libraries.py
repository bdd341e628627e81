"""Programs that use joblib and Dask run on the cluster."""

import socket

import dask
import dask.array as da
import joblib
import pytest

import towline.joblib

pytestmark = pytest.mark.usefixtures("kubeconfig")


def test_joblib_and_dask_share_an_enclosing_executor():
    place = lambda: (socket.gethostname(), towline.task_metadata()["dispatch_id"])  # noqa: E731
    with towline.WorkerPoolExecutor(max_workers=2), joblib.parallel_config(backend="towline"):
        looped = joblib.Parallel()(joblib.delayed(place)() for _ in range(4))
        numbers = da.arange(40_000, chunks=10_000)  # each block is large enough to go through the store
        spread = (numbers - numbers.mean()).max()
        computed, spread = dask.compute(dask.delayed(place)(), spread, scheduler=towline.dask.get)
    hosts, runs = zip(*looped, computed, strict=True)
    assert spread == 19_999.5
    assert socket.gethostname() not in hosts
    assert len(set(runs)) == 1


def test_without_an_executor_each_makes_its_own():
    assert joblib.Parallel(2, backend="towline")([joblib.delayed(abs)(-1)]) == [1]
    assert dask.delayed(abs)(-2).compute(scheduler=towline.dask.get) == 2
