"""Finds the templates of a run, and copies them to the run's own part of the store."""

import asyncio
from contextlib import suppress

from towline.data import encoded
from towline.errors import NewerFormat
from towline.graph import stored_digest, templates
from towline.graph.templates import Template
from towline.resources.dispatch import DispatchStatus
from towline_operator.core.model.commands import LoadDispatch
from towline_operator.core.model.events import DispatchLoaded, DispatchRef, DispatchSeen, Key, LoadedTemplates
from towline_operator.engine.loading import object_key, read_object
from towline_operator.engine.platform import Records, Rejected
from towline_operator.store.base import NoSuchObject, Store


class TemplateMissing(Exception):
    """A run must wait for a template. The message is shown to users."""

    def __init__(self, template: Key, message: str) -> None:
        super().__init__(message)
        self.template = template


async def add_templates(
    records: Records, store: Store, load: LoadDispatch, retried: list[DispatchSeen], loaded: DispatchLoaded
) -> None:
    """Set `loaded.templates`, if the Dispatch uses any. Raises `TemplateMissing` or `Rejected`."""
    dispatch, spec = load.dispatch, load.spec
    if load.begun and not load.templates:
        return
    if "packedTasks" in spec:
        uses = await asyncio.to_thread(templates.uses_in, spec, loaded.objects.get(stored_digest(spec) or ""))
    else:
        uses = templates.uses_in(spec)
    if not uses:
        return
    try:
        known = await _recorded_templates(store, load, retried)
        while missing := [name for name in templates.reached(uses, known) if name not in known]:
            known |= {name: await _copy_template(records, store, dispatch, name) for name in missing}
        used = {name: known[name] for name in templates.reached(uses, known)}
        if packed := "template" in spec and stored_digest(used[spec["template"]].spec):
            loaded.objects[packed] = await read_object(store, dispatch, packed)
    except NewerFormat as error:
        raise Rejected(str(error)) from None
    except (NoSuchObject, ValueError) as error:
        raise Rejected(
            f"its copy of its templates is missing or damaged ({error}); give retry the template or its file"
        ) from None
    digest = encoded.digest_of(data := templates.pack(used))
    if digest not in (load.templates, (spec.get("parent") or {}).get("templates")):
        await store.put(object_key(dispatch, digest), data)
    loaded.templates = LoadedTemplates(digest, uses, used)


async def _recorded_templates(
    store: Store, load: LoadDispatch, retried: list[DispatchSeen]
) -> dict[str, Template]:
    """The versions that a run must use: its own, else its parent's, else those of the run it retries."""
    digests = [load.templates or (load.spec.get("parent") or {}).get("templates")]
    if retried and not (load.templates or load.spec.get("reloadTemplates")):
        earlier = (DispatchStatus.salvage(each.status).templates for each in retried)
        digests.insert(0, next((each.digest for each in earlier if each), None))
    known: dict[str, Template] = {}
    for digest in filter(None, digests):
        if encoded.digest_of(data := await read_object(store, load.dispatch, digest)) != digest:
            raise ValueError(f"the object {digest}")
        known |= templates.unpack(data)
    return known


async def _copy_template(records: Records, store: Store, dispatch: DispatchRef, name: str) -> Template:
    """Read a template as it is now, and copy its uploads, which go when it is edited or deleted."""
    key = Key(dispatch.namespace, name)
    if (manifest := await records.read_template(key)) is None:
        raise TemplateMissing(key, f"waiting for the DispatchTemplate {name!r}, which does not exist")
    owner = DispatchRef(*key, manifest["metadata"]["uid"])
    for digest in manifest["spec"].get("uploads", ()):
        try:
            await store.copy(object_key(owner, digest), object_key(dispatch, digest))
        except NoSuchObject:
            text = f"waiting for the code and files of the template {name!r}; if this lasts, deploy it again"
            raise TemplateMissing(key, text) from None
    if packed := stored_digest(manifest["spec"]):
        with suppress(NoSuchObject):  # the run that needs it says so
            return Template.of(manifest, await read_object(store, dispatch, packed))
    return Template.of(manifest)
