"""A mock API server for pods, Nodes and token reviews, with UIDs, label selectors and merge patches."""

import itertools

from aiohttp import web
from tests.unit.kube.objects import Objects

from towline.protocol import wire


def review_of(name, uid, audience=wire.TOKEN_AUDIENCE, user="system:serviceaccount:team:default"):
    """The status with which the API server accepts a pod's token."""
    extra = {"authentication.kubernetes.io/pod-name": [name], "authentication.kubernetes.io/pod-uid": [uid]}
    return {"authenticated": True, "audiences": [audience], "user": {"username": user, "extra": extra}}


def _merge(target, patch):
    if not isinstance(patch, dict):
        return patch
    merged = target | {key: _merge(target.get(key, {}), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _matches(labels, term):
    if term.startswith("!"):
        return term[1:] not in labels
    key, _, value = term.replace("!=", "=").partition("=")
    return (labels.get(key) == value) != ("!=" in term) if value else key in labels


class ApiServer(Objects):
    def __init__(self):
        super().__init__()
        self.reviews = {}  # by token
        self.failing = set()  # methods
        self.requests = []
        self.denial = None  # the message with which admission refuses a dry run
        self._uids = itertools.count()

    def add(self, collection, body):
        body["metadata"] |= {"namespace": collection.split("/")[-2], "uid": f"uid-{next(self._uids)}"}
        return self.put(f"{collection}/{body['metadata']['name']}", body)

    def _select(self, request):
        terms = [term for term in request.query.get("labelSelector", "").split(",") if term]
        return [
            path
            for path, body in self.items()
            if path.startswith(f"{request.path}/")
            and all(_matches(body["metadata"].get("labels", {}), term) for term in terms)
        ]

    async def handle(self, request):
        method, path = request.method, request.path
        body = await request.json() if request.can_read_body else None
        self.requests.append((method, body))
        if method in self.failing:
            return web.json_response({"message": "etcd is down"}, status=500)
        if "dryRun" in request.query:
            return web.json_response({"message": self.denial}, status=403 if self.denial else 201)
        if path.endswith("/tokenreviews"):
            return web.json_response({"status": self.reviews.get(body["spec"]["token"], {})})
        if "limit" in request.query:
            take = self.pop if method == "DELETE" else self.get
            page = self._select(request)[: 2 if method == "DELETE" else None]
            return web.json_response({"metadata": {}, "items": list(map(take, page))})
        if method == "POST" and f"{path}/{body['metadata']['name']}" not in self:
            return self.add(path, body)
        if method in ("PATCH", "DELETE") and path in self:
            uid = self[path]["metadata"]["uid"]
            if body["metadata" if method == "PATCH" else "preconditions"]["uid"] != uid:
                return web.json_response({}, status=409)
            if method == "DELETE":
                return web.json_response(self.pop(path))
            return self.put(path, _merge(self[path], body))
        if method == "POST":
            return web.json_response({}, status=409)
        if method == "PUT" and path in self:
            is_stale = body["metadata"]["resourceVersion"] != self[path]["metadata"]["resourceVersion"]
            return web.json_response({}, status=409) if is_stale else self.put(path, body)
        return web.json_response(self.get(path, {}), status=200 if path in self else 404)
