"""The templates, schedules and pools that are deployed on this machine."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from towline.client.backend import Json
from towline.errors import NotFound
from towline.local.home import Home
from towline.local.resources import ResourceTable
from towline.protocol.references import suggest
from towline.store import files, layout


class LocalResources:
    """Implements `Resources`. `using_home` turns errors of the disk into messages."""

    def __init__(self, home: Home, using_home: Callable[[], AbstractContextManager[None]]) -> None:
        self._store, self._table, self._using_home = home.store, ResourceTable(home.path), using_home

    def _data(self, resource: Json) -> Path:
        return self._store / layout.prefix(layout.LOCAL_NAMESPACE, resource["metadata"]["uid"])

    def apply(self, manifest: Json, uploads: Mapping[str, Path]) -> Json:
        with self._using_home():
            applied = self._table.apply(manifest)
            wanted = {layout.object_name(digest): path for digest, path in uploads.items()}
            for name, path in wanted.items():
                files.link_or_copy(path, self._data(applied) / name)
            for name in set(files.names_under(self._data(applied), "")) - wanted.keys():
                (self._data(applied) / name).unlink(missing_ok=True)
        return applied

    def get(self, kind: str, name: str) -> Json:
        with self._using_home():
            if found := self._table.get(kind, name):
                return found
        known = [each["metadata"]["name"] for each in self.all(kind)]
        raise NotFound(f"there is no local {kind} named {name!r}{suggest(name, known)}")

    def all(self, kind: str) -> list[Json]:
        with self._using_home():
            return self._table.all(kind)

    def patch(self, kind: str, name: str, fields: Json, annotations: Json | None = None) -> Json:
        with self._using_home():
            return self._table.patch(kind, name, fields, annotations or {}) or self.get(kind, name)

    def delete(self, kind: str, name: str) -> None:
        found = self.get(kind, name)
        with self._using_home():
            self._table.delete(kind, name)
            with suppress(FileNotFoundError):
                shutil.rmtree(self._data(found))
