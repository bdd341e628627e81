"""Where a job may run. It is judged from the job's needs alone, never from the worker that holds it."""

import json
from fnmatch import fnmatchcase

from towline.graph import Graph
from towline.protocol import wire
from towline.resources.node import Record
from towline.resources.task import PlacementRule
from towline_operator.core.model.commands import Location
from towline_operator.core.model.events import Key
from towline_operator.core.model.job import PLAIN, PLAIN_OPEN, Job, Needs
from towline_operator.core.model.node import Node, Relation
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.queue import capacity

_ANYWHERE = Location()
_TEMPLATE_CALLS = {"towline.authoring.templates:as_child", "towline.authoring.deployments:start"}


def records_start(node: Node) -> bool:
    """Whether an attempt's start must be on record before it is sent.

    So it must if it may not run twice, if its executor may leave something behind, or if it has a rank or
    an address.
    """
    task = node.task
    return task.retries.on_loss == 0 or bool(task.executor or task.gang or task.run_on or task.service)


def needs_of(job: Job) -> Needs:
    node, task = job.node, job.node.task
    if job.teardown:  # the executor may exist only in the task's image
        return Needs(free_slot=True, pod=task.image is not None, own=(node.id, "teardown"))
    if node.placement.plain and not (job.memory or job.alone):
        return PLAIN_OPEN if node.vertex.is_open else PLAIN
    amounts = task.resources.amounts()
    if job.memory:
        amounts["memory"] = job.memory
    rule = task.placement.required
    bound = bool(
        node.placement.required or node.progress.services
    )  # whether it may start depends on other tasks
    # A job that waited behind another on a worker would keep its throttle from jobs that could run.
    free_slot = bound or job.alone or task.wants_pod or records_start(node) or task.throttle is not None
    is_combined = node.progress.items and node.progress.items.combination
    protocol = (
        wire.URLS_PROTOCOL
        if node.vertex.uses_urls or node.vertex.notification or is_combined
        else PLAIN.protocol
    )
    if task.call in _TEMPLATE_CALLS:
        protocol = max(protocol, wire.TEMPLATES_PROTOCOL)
    if protocol == PLAIN.protocol and not (amounts or rule or free_slot or node.vertex.secrets):
        node.placement.plain = True
        return PLAIN_OPEN if node.vertex.is_open else PLAIN
    rule = rule or PlacementRule()
    outgrown = job.memory is not None and job.memory > node.pool.capacity.get("memory", 0)
    pod = task.wants_pod or task.service is not None or (outgrown and not (task.gang or task.run_on))
    own: tuple[int, int | None] | None = None
    if job.pod or task.run_on:
        own = (node.id, job.index)
    elif node.placement.required or task.gang or task.service or node.vertex.notification:
        own = (node.id, None)
    return Needs(
        amounts=tuple(sorted(amounts.items())),
        workers=frozenset(rule.workers),
        hosts=frozenset(rule.hosts),
        labels=tuple(sorted(rule.labels.items())),
        free_slot=pod or free_slot,
        alone=job.alone,
        pod=pod,
        secrets=frozenset(node.vertex.secrets),
        image=task.image,
        services=tuple(service.id for service in node.progress.services),
        protocol=max(protocol, PLAIN_OPEN.protocol) if node.vertex.is_open else protocol,
        own=own,
    )


def has_refused_image(state: State, node: Node) -> bool:
    """Whether the pool forbids a task's own image.

    No admission policy can see all tasks, so it is checked here.
    """
    image, allowed = node.task.image, node.pool.spec.task_images
    if image is None:
        return False
    if allowed is None:
        return state.config.approved_pools
    return not any(fnmatchcase(image, pattern) for pattern in allowed)


def link_affinities(run: Run, graph: Graph) -> None:
    """Resolve `withTasks` and `awayFromTasks` to nodes. A required relation binds both of its tasks."""
    groups: dict[tuple[Node, str], list[Node]] = {}
    placed = [node for node in run.tasks if node.task.placement.preferred or node.task.placement.required]
    for node in placed:
        if rule := node.task.placement.preferred:
            for names, together in ((rule.with_tasks, True), (rule.away_from_tasks, False)):
                if others := [run.nodes[graph.ids[name]] for name in names]:
                    node.placement.preferred += (Relation(others, together, rule.scope),)
        if rule := node.task.placement.required:
            for other in (run.nodes[graph.ids[name]] for name in rule.away_from_tasks):
                node.placement.required += (Relation([other], False, rule.scope),)
                other.placement.required += (Relation([node], False, rule.scope),)
            for other in (run.nodes[graph.ids[name]] for name in rule.with_tasks):
                pair = (groups.setdefault((each, rule.scope), [each]) for each in (node, other))
                smaller, larger = sorted(pair, key=len)
                if smaller is not larger:
                    larger += smaller
                    groups |= {(member, rule.scope): larger for member in smaller}
    for (node, scope), group in groups.items():
        node.placement.required += (Relation(group, True, scope),)
        node.placement.ran_on = set()
    for node in run.tasks if placed else ():
        for relation in (
            *node.placement.preferred,
            *(each for each in node.placement.required if not each.together),
        ):
            for other in relation.others:
                other.placement.ran_on = set()


def places(node: Node, relation: Relation) -> set[str | None]:
    """The workers or hosts where the other tasks of a relation run or ran."""
    found: set[tuple[str, str | None]] = set()
    for other in relation.others:
        if other is not node or not relation.together:
            found |= other.placement.ran_on or set()
            found |= {(job.worker.name, job.worker.host) for job in other.jobs.values() if job.worker}
    return {name if relation.scope == "worker" else host for name, host in found}


def domain(state: State, worker: Worker, scope: str) -> str | None:
    """A worker's name, its host, or its value of a label."""
    if scope in ("worker", "host"):
        return worker.name if scope == "worker" else worker.host
    return worker.labels.get(scope, (state.hosts or {}).get(worker.host or "", {}).get(scope))


def _breaks(state: State, worker: Worker, node: Node, relation: Relation) -> bool:
    there = places(node, relation)
    return bool(there) and (domain(state, worker, relation.scope) in there) != relation.together


def broken_relation(state: State, worker: Worker, node: Node) -> str | None:
    """The required relation to another task that running on this worker would break, as a sentence."""
    for relation in node.placement.required:
        if _breaks(state, worker, node, relation):
            names = ", ".join(repr(other.task.name) for other in relation.others[:3] if other is not node)
            return f"the task must be {'with' if relation.together else 'away from'} {names or 'itself'}"
    return None


def rank_scope(node: Node) -> str:
    return "worker" if node.task.run_on == "everyWorker" else "host"


def rank_holder(state: State, job: Job) -> str | None:
    """The worker or host that a rank of a `runOn` task belongs to; None if it has left."""
    assert job.node.progress.items and job.node.progress.items.members and job.index is not None
    member = job.node.progress.items.members[job.index]
    if rank_scope(job.node) == "host":
        return member if state.hosts is None or member in state.hosts else None
    worker = state.workers.get(Key(job.node.pool.key.namespace, member))
    return member if worker and not worker.retiring else None


def protocol_for(job: Job) -> int:
    """The lowest in which a job and its run can be described to a worker.

    The run's share is not in `Needs`, since the jobs of a scheduled run could then not be batched.
    """
    graph = job.node.run.graph
    if graph and graph.spec.scheduled_time:
        return max(job.needs.protocol, wire.TEMPLATES_PROTOCOL)
    return job.needs.protocol


def is_too_old(worker: Worker, job: Job) -> bool:
    return worker.protocol is not None and worker.protocol < protocol_for(job)


def why_ineligible(state: State, worker: Worker, job: Job) -> str | None:
    """Why a job must not run on a worker, however idle; None if it may."""
    needs, node = job.needs, job.node
    if (worker.dedicated or needs.pod) and worker.assigned.reserved_for is not job:
        return "it serves one other task" if worker.dedicated else "the task gets a pod of its own"
    if (failure := worker.setup.finished.get(node.run.ref.uid)) and node.needs_setup:
        return f"the Dispatch's setup failed there: {failure}"
    if needs.pod and has_refused_image(state, node):
        return "its pool does not allow the task's image"
    if worker.protocol != wire.PROTOCOL and not job.teardown and is_too_old(worker, job):
        return "it is of an earlier release, which lacks a feature that the task uses"
    if needs is PLAIN or job.teardown:
        return None
    if needs.secrets and node.pool.refused_secrets(needs):
        return "its pool does not allow a Secret that the task uses"
    if needs.workers and worker.name not in needs.workers:
        return "it is not a required worker"
    if needs.hosts and worker.host not in needs.hosts:
        return "it is not on a required host"
    for key, value in needs.labels:
        if domain(state, worker, key) != value:
            return f"it lacks the label {key}={value}"
    if not capacity.copies_when_empty(worker, needs):
        return "it is too small"
    if broken := broken_relation(state, worker, node):
        return broken
    if node.progress.items and node.progress.items.members:
        here, holder = domain(state, worker, rank_scope(node)), rank_holder(state, job)
        if here != holder and (holder or here in node.progress.items.members):
            return "it has another rank, or none"
    return None


def preference(state: State, worker: Worker, node: Node) -> int:
    """How many of a task's preferences a worker meets."""
    rule = node.task.placement.preferred
    if rule is None:
        return 0
    return (
        (worker.name in rule.workers)
        + (worker.host in rule.hosts)
        + sum(domain(state, worker, key) == value for key, value in rule.labels.items())
        + sum(not _breaks(state, worker, node, relation) for relation in node.placement.preferred)
    )


def location_for(state: State, job: Job) -> Location | None:
    """Where a new worker must go to be of use to a job; None if no new worker could be."""
    needs, node = job.needs, job.node
    if needs.pod and has_refused_image(state, node):
        return None
    if needs is PLAIN or job.teardown:
        return _ANYWHERE
    if needs.workers:
        return None
    allowed: list[set[str | None]] = [set(needs.hosts)] if needs.hosts else []
    avoid: set[str | None] = set()
    for relation in node.placement.required:
        there = places(node, relation)
        if relation.scope == "host" and not relation.together:
            avoid |= there
        elif relation.together and there:
            if relation.scope == "worker":
                return None
            allowed.append(there)
    if node.progress.items and node.progress.items.members:
        holder = rank_holder(state, job)
        if rank_scope(node) == "worker" and holder:
            return None
        if holder:
            allowed.append({holder})
        elif rank_scope(node) == "host":
            avoid.update(node.progress.items.members)
    hosts = set.intersection(*allowed) - avoid if allowed else set()
    if allowed and not hosts:
        return None
    on_host = tuple((key, value) for key, value in needs.labels if node.pool.labels.get(key) != value)
    return Location(frozenset(filter(None, hosts)), frozenset(filter(None, avoid)), on_host)


def hosts_at(state: State, location: Location) -> list[str] | None:
    """The known hosts that a location allows; None if hosts are not known."""
    if state.hosts is None:
        return None
    return [
        name
        for name, labels in state.hosts.items()
        if (not location.hosts or name in location.hosts)
        and name not in location.avoid_hosts
        and all(labels.get(key) == value for key, value in location.host_labels)
    ]


def describe(node: Node) -> str:
    rule = node.task.placement.required
    return json.dumps(rule.to_json(), ensure_ascii=False) if rule else "that of a task placed by it"


def note_place(node: Node, record: Record) -> None:
    """Remember where a job ran, if another task is placed by that."""
    if node.placement.ran_on is not None and record.worker:
        node.placement.ran_on.add((record.worker, record.host))
