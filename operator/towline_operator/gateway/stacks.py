"""The route of `towline stack`. It asks the workers, and the core has no part in it."""

import asyncio
import re

import msgspec
from aiohttp import web

from towline.protocol import wire
from towline_operator.engine.engine import Engine
from towline_operator.gateway.callers import Callers
from towline_operator.gateway.link import WorkerLink

_ANSWER_SECONDS = 10.0


class StackRoutes:
    def __init__(self, engine: Engine, callers: Callers) -> None:
        self._engine, self._callers = engine, callers

    async def stacks(self, request: web.Request) -> web.Response:
        ref, index = (await self._callers.reader(request)).ref, request.query.get("index", "")
        if not re.fullmatch("[0-9]{0,18}", index):
            raise web.HTTPBadRequest(text="index must be a whole number")
        question = ref.uid, request.query.get("task"), int(index) if index else None
        links = {
            worker.name: link
            for worker, link in self._engine.links.items()
            if worker.namespace == ref.namespace and isinstance(link, WorkerLink)
        }
        asked = [name for name, link in links.items() if link.protocol >= wire.STACKS_PROTOCOL]
        found = await asyncio.gather(*(links[name].ask_stacks(*question, _ANSWER_SECONDS) for name in asked))
        answers = dict(zip(asked, found, strict=True))
        body = {
            "workers": {name: stacks for name, stacks in answers.items() if stacks},
            "silent": [name for name, stacks in answers.items() if stacks is None],
            "outdated": [name for name in links if name not in answers],
        }
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")
