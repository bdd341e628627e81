"""`towline.counter`: values are handed out from blocks, each recorded before its first value goes out.

A restarted operator goes on after the last recorded block, so values may be skipped but never repeat.
"""

import json

from towline.data import encoded
from towline.protocol import formats, limits, wire
from towline.store.contents import check_version
from towline_operator.core.model.run import CounterState, Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker

BLOCK = 1_000
_NAME_CHARS = 253


def restore(run: Run, data: bytes) -> None:
    check_version(data, formats.COUNTERS)
    for key, (ceiling, first) in json.loads(data)["counters"].items():
        run.counters.by_key[key] = CounterState(next=ceiling, recorded=ceiling, first=first, ceiling=ceiling)


def request(state: State, worker: Worker, count: wire.Count) -> None:
    """Answer a task's request for a counter's next value, now or after the next status write."""
    run = state.runs.get(count.dispatch)
    key = f"{count.scope}/{worker.host if count.scope == 'host' else ''}/{count.name}"
    asker = f"{worker.name}/{count.request}"
    if run is None or run.graph is None or run.ref.namespace != worker.key.namespace:
        error = "the Dispatch has ended"
    elif max(len(count.name), len(count.request)) > _NAME_CHARS:
        error = f"a counter's name has at most {_NAME_CHARS} characters"
    elif key not in run.counters.by_key and len(run.counters.by_key) >= limits.COUNTERS:
        error = f"a Dispatch has at most {limits.COUNTERS:,} counters"
    else:
        run.counters.by_key.setdefault(key, CounterState(next=1, recorded=0, first=asker))
        if (worker, count.request, key) not in run.counters.requests:
            run.counters.requests.append((worker, count.request, key))
        answer(state, run)
        return
    state.send(worker, wire.Counted(count.request, error=error))


def answer(state: State, run: Run) -> None:
    """Answer the waiting requests for which a recorded block has a value left."""
    waiting, run.counters.requests = run.counters.requests, []
    for worker, request, key in waiting:
        counter = run.counters.by_key[key]
        # The first request always gets 0, so a leader election has a winner even if that answer is lost.
        if counter.recorded and counter.first == f"{worker.name}/{request}":
            state.send(worker, wire.Counted(request, 0))
        elif counter.next < counter.recorded:
            state.send(worker, wire.Counted(request, counter.next))
            counter.next += 1
        else:
            run.counters.requests.append((worker, request, key))
            state.urgent_runs[run] = None


def reserve(run: Run) -> None:
    """Put a new block for each counter that has run out into the status that is about to be written."""
    spent = [
        counter
        for _, _, key in run.counters.requests
        if (counter := run.counters.by_key[key]).ceiling == counter.recorded
    ]
    if not spent:
        return
    for counter in spent:
        counter.ceiling = counter.recorded + BLOCK
    counters = {
        key: (counter.ceiling, counter.first)
        for key, counter in run.counters.by_key.items()
        if counter.ceiling
    }
    data = encoded.dumps({"version": formats.COUNTERS.version, "counters": counters}).encode()
    run.writes.objects.append(data)
    run.status.counters = encoded.digest_of(data)


def commit(state: State, run: Run) -> None:
    """Hand out values from the blocks that the status write has just recorded."""
    for counter in run.counters.by_key.values():
        counter.recorded = counter.ceiling
    answer(state, run)
