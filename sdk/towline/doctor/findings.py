"""The result of a check."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"  # the caller lacks the permission to check
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def skipped(message: str) -> Finding:
    return Finding(Verdict.SKIPPED, message)


def warning(message: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, message, fix)


def problem(message: str, fix: str) -> Finding:
    return Finding(Verdict.PROBLEM, message, fix)
