"""`towline.output` and `towline.secret`: references to files and Secrets, which a worker resolves."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Output:
    result: Any
    name: str


@dataclass(frozen=True)
class Secret:
    name: str
    key: str


def output(result: Any, name: str) -> Output:
    """For `inputs`: the file or folder that the task of `result` declares under `name` in its `outputs`."""
    return Output(result, name)


def secret(name: str, key: str) -> Secret:
    """For `env`: a key of a Secret that the pool allows. In a local run, the variable `key`."""
    return Secret(name, key)
