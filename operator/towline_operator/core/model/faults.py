"""Marks an exception with the Dispatch or the worker that the operator was working on."""

from typing import Any

from towline_operator.core.model.events import Key

Subject = str | Key | None  # the UID of a Dispatch, or a worker

_ATTRIBUTE = "towline_subject"


class working_on:
    """A context manager. Where several are nested, the innermost names the subject."""

    __slots__ = ("_subject",)

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error:
            mark(error, self._subject)


def mark(error: BaseException, subject: Subject) -> None:
    vars(error).setdefault(_ATTRIBUTE, subject)


def subject_of(error: BaseException) -> Subject:
    subject: Subject = vars(error).get(_ATTRIBUTE)
    return subject
