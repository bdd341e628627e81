"""Shows users each request that the API server or the store keeps refusing."""

from towline.protocol import limits
from towline_operator.core.model.commands import Notice
from towline_operator.core.model.events import DispatchRef, RequestFailing
from towline_operator.core.model.state import State
from towline_operator.core.pools import workers


def note(state: State, event: RequestFailing) -> None:
    subject = event.subject
    text = event.reason and limits.head(f"the operator cannot {event.request}: {event.reason}")
    if isinstance(subject, DispatchRef):
        run = state.runs.get(subject.uid)
        parent = state.runs.get(run.parent.uid) if run and run.parent else None
        for each in filter(None, (run, parent)):
            each.blockers.pop((subject.uid, event.request), None)
            if text:
                each.blockers[subject.uid, event.request] = text
        if text and run is None:  # a finished Dispatch's status cannot change
            state.commands.append(Notice(subject, "RequestFailed", text, warning=True))
    elif event.about_worker:
        workers.note_problem(state, subject, text)
    elif pool := state.pools.get(subject):
        pool.refusal = text
