"""Elects one leader among tasks that run at once, with no outside service.

towline run examples/leader_election.py:election -p candidates=8
"""

import towline


@towline.task
def stand(candidate: int) -> bool:
    # A counter never gives a value twice, so only one candidate draws 0, even if the operator restarts.
    # With scope="host" there would be one leader on each machine: to download a data set once, say.
    leads = towline.counter("leader").next() == 0
    print(f"candidate {candidate} {'leads' if leads else 'follows'}")
    return leads


@towline.task
def tally(votes: list[bool]) -> dict[str, int]:
    return {"leaders": votes.count(True), "followers": votes.count(False)}


@towline.workflow
def election(candidates: int = 5) -> dict[str, int]:
    return tally(stand.map(range(candidates)))


if __name__ == "__main__":
    print(election.run())  # on the cluster: election.submit().result()
