"""Merges the files of KUBECONFIG as kubectl does.

The `kubernetes` package's own merger takes the last `current-context`, and refuses an empty file.
"""

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config.kube_config import ConfigNode

_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}


def search_path() -> str:
    # The package reads KUBECONFIG once, on import; a notebook may set it later.
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def merge(paths: str) -> Any:
    """The first file to set a name wins. Each entry keeps its file, which its paths are relative to."""
    current = None
    entries: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    for path in (Path(each).expanduser().absolute() for each in paths.split(os.pathsep) if each):
        content = (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {}
        current = current or content.get("current-context")
        for section, key in _SECTIONS.items():
            for entry in content.get(section) or ():
                # To kubectl an empty field is an absent one.
                entry[key] = {name: value for name, value in (entry.get(key) or {}).items() if value}
                entries[section].setdefault(entry["name"], ConfigNode(f"{path}: {key}", entry, str(path)))
    merged = {section: list(named.values()) for section, named in entries.items()}
    return ConfigNode(paths, merged | {"current-context": current})
