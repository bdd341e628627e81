"""The values that the items of a forEach were given, as the page shows them. Nothing is unpickled."""

from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from towline.client.backend import Backend, Json
from towline.client.recorded_inputs import RecordedInputs
from towline.client.run import Run
from towline.profile.reading import RunRecords
from towline.ui.cache import LruCache

_KEPT = 10_000


class Arguments:
    """For one run. It keeps each value, which never changes and may take requests to the store."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._known = backend, LruCache[str](_KEPT)

    def added_to(self, reading: RunRecords, entries: list[Json], **defaults: str) -> list[Json]:
        """Copies of `entries`, in which those with an `index` have an `item`, if it can be worked out.

        Each entry, or else `defaults`, names its `dispatch` and its `task`.
        """

        @cache
        def inputs_of(dispatch: str) -> RecordedInputs:
            readings = [reading]
            for each in readings:
                readings += each.children.values()
            own = next(each for each in readings if each.snapshot.name == dispatch)
            assert own.graph
            run = Run[Any](self._backend, own.snapshot)
            return RecordedInputs(run, stack.enter_context(run.fetching()), (own.graph, own.states))

        def value_of(entry: Json) -> str | None:
            if entry.get("item") or entry.get("index") is None:
                return entry.get("item")
            dispatch, task, index = key = entry["dispatch"], entry["task"], entry["index"]
            value = self._known.get(key) or inputs_of(dispatch).describe_item(task, index)
            return value and self._known.get_or_create(key, partial(str, value))

        with ExitStack() as stack:
            return [each | {"item": value_of(defaults | each)} for each in entries]
