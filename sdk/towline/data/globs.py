"""Patterns that name several files, such as `data/**/*.txt`."""

import glob
import os
from itertools import takewhile
from pathlib import Path


def is_glob(text: str) -> bool:
    return glob.escape(text) != text


def base(pattern: str) -> Path:
    """The folder in which a pattern's wildcards begin."""
    return Path(*takewhile(lambda part: not is_glob(part), Path(pattern).parent.parts))


def spelt_matches(pattern: str, root: str | os.PathLike[str] = ".") -> list[str]:
    """Each spelt as the pattern is. As in a shell, a wildcard leaves out names that begin with a dot."""
    return glob.glob(pattern, root_dir=root, recursive=True)


def matches(pattern: str, root: str | os.PathLike[str] = ".") -> list[Path]:
    """In sorted order."""
    return sorted(set(map(Path, spelt_matches(pattern, root))))
