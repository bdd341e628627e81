"""`spec.suspend`: a suspended run starts no task, and neither do its children."""

from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State


def update_pause(state: State, run: Run) -> None:
    """A run pauses with its parent. One that is being stopped does not: its `runIf` tasks must run."""
    runs = [run]
    for each in runs:
        parent = state.runs.get(each.parent.uid) if each.parent else None
        paused = not each.control.halted and (each.control.suspend or bool(parent and parent.control.paused))
        if paused != each.control.paused:
            each.control.paused = paused
            state.urgent_runs[each] = None
            state.changed_pools |= dict.fromkeys(each.pools)
            runs += [
                other for other in state.runs.values() if other.parent and other.parent.uid == each.ref.uid
            ]
