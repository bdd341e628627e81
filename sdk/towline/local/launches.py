"""How each local run was started, so that another process can retry it alike, or say what would differ.

Environment variables may hold secrets. So a record has only a short, salted digest of each value, and lies
in a folder that only its owner can read, and not in the Dispatch, which users print and pass on.
"""

import hashlib
import json
import os
import re
import secrets
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

_NAMED = 20  # variables in one sentence
# These differ between two terminals, or say something about one command.
_INCIDENTAL = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|TERM|TERM_.*|COLORTERM|WINDOWID|TMUX|TMUX_PANE|STY|GPG_TTY"
    r"|SSH_(CLIENT|CONNECTION|TTY)|XDG_SESSION_.*|GNOME_TERMINAL_.*|TRACEPARENT|TOWLINE_(HOME|LOCAL|TRACE_URL)"
)


class Inherited(NamedTuple):
    """What an engine, and so each task, takes over from the process that starts it."""

    variables: dict[str, str]
    directory: str | None  # None if it has been removed

    @classmethod
    def current(cls) -> "Inherited":
        try:
            return cls(dict(os.environ), os.getcwd())
        except FileNotFoundError:
            return cls(dict(os.environ), None)


def _digests(variables: dict[str, str], salt: str) -> dict[str, str]:
    return {
        name: hashlib.sha256(os.fsencode(f"{salt}{name}={value}")).hexdigest()[:8]
        for name, value in variables.items()
        if not _INCIDENTAL.fullmatch(name)
    }


def _listed(variables: list[str]) -> str:
    others = f" and {len(variables) - _NAMED:,} more" if len(variables) > _NAMED else ""
    return ", ".join(sorted(variables)[:_NAMED]) + others


@dataclass(frozen=True)
class Launch:
    workers: int | None
    slots: int | None
    directory: str | None
    python: str  # its sys.prefix, which tells virtual environments apart
    salt: str
    digests: dict[str, str]  # by variable

    @classmethod
    def of(cls, workers: int | None, slots: int | None, inherited: Inherited) -> Self:
        salt = secrets.token_hex(16)
        return cls(workers, slots, inherited.directory, sys.prefix, salt, _digests(inherited.variables, salt))

    def _has_directory(self) -> bool:
        return self.directory is not None and os.path.isdir(self.directory)

    def inherited(self) -> Inherited:
        """As near to the run's as this process can come: its directory, and no variable that it lacked."""
        ours = Inherited.current()
        directory = self.directory if self._has_directory() else ours.directory
        kept = {k: v for k, v in ours.variables.items() if k in self.digests or _INCIDENTAL.fullmatch(k)}
        return Inherited(kept | ({"PWD": directory} if directory else {}), directory)

    def differences(self) -> list[str]:
        """What would still differ with `inherited`, in sentences that hold no variable's value."""
        ours, found = _digests(dict(os.environ), self.salt), []
        if changed := [name for name, digest in self.digests.items() if ours.get(name, digest) != digest]:
            found.append(f"Environment variables with another value: {_listed(changed)}")
        if missing := [name for name in self.digests if name not in ours]:
            found.append(f"Environment variables that are not set: {_listed(missing)}")
        if not self._has_directory():
            found.append(f"Its directory is gone, so the retry starts in {Inherited.current().directory}")
        if self.python != sys.prefix:
            found.append(f"Python and its packages come from {sys.prefix}, and not from {self.python}")
        return found


def _path(home: Path, uid: str) -> Path:
    return home / "launches" / f"{uid}.json"


def write(home: Path, uid: str, launch: Launch) -> None:
    (path := _path(home, uid)).parent.mkdir(mode=0o700, exist_ok=True)
    path.write_text(json.dumps(asdict(launch)))


def read(home: Path, uid: str) -> Launch | None:
    """None if another release started the run, and left no record that this one can read."""
    with suppress(OSError, ValueError, TypeError):
        return Launch(**json.loads(_path(home, uid).read_bytes()))
    return None


def remove(home: Path, uid: str) -> None:
    _path(home, uid).unlink(missing_ok=True)
