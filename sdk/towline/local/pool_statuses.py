"""The status of a local run's pools, which its engine leaves in the run's directory for clients to see."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

_FOLDER = "pools"


def write(run_directory: Path, pool: str, status: dict[str, Any]) -> None:
    with suppress(OSError):  # the status is only for display
        (folder := run_directory / _FOLDER).mkdir(exist_ok=True)
        (draft := run_directory / "pool-draft").write_text(json.dumps(status))
        draft.replace(folder / pool)


def read(run_directory: Path) -> dict[str, dict[str, Any]]:
    """The status of each pool, by its name."""
    try:
        return {path.name: json.loads(path.read_bytes()) for path in (run_directory / _FOLDER).iterdir()}
    except FileNotFoundError:  # the run is starting, or has ended
        return {}
