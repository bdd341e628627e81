"""Finds the chart's releases, by their Deployments."""

import json
from contextlib import suppress
from dataclasses import dataclass

from towline.client.api import Api
from towline.client.backend import Json
from towline.errors import Forbidden

INSTALL = "helm install towline CHART --namespace towline-system --create-namespace --wait"
_OURS = "app.kubernetes.io/name=towline"


@dataclass(frozen=True)
class Release:
    deployment: Json

    @property
    def name(self) -> str:
        """The name of the Deployment, its Service and its service account."""
        return str(self.deployment["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.deployment["metadata"]["namespace"])

    @property
    def pod_spec(self) -> Json:
        return dict(self.deployment["spec"]["template"]["spec"])

    @property
    def selector(self) -> str:
        return ",".join(map("=".join, self.deployment["spec"]["selector"]["matchLabels"].items()))

    @property
    def served(self) -> list[str]:
        """The namespaces that it watches. Empty means all."""
        return list(json.loads(self.setting("NAMESPACES") or "[]"))

    @property
    def upgrade(self) -> str:
        """The start of a `helm upgrade` command for it."""
        release = self.deployment["metadata"]["labels"].get("app.kubernetes.io/instance", self.name)
        return f"helm upgrade {release} CHART -n {self.namespace} --reset-then-reuse-values"

    @property
    def edit_role(self) -> str:
        return f"{self.name}.{self.namespace}-edit" if self.served else f"{self.name}-edit"

    def setting(self, name: str) -> str | None:
        variables = (each for container in self.pod_spec["containers"] for each in container.get("env", ()))
        return next((each.get("value") for each in variables if each["name"] == f"TOWLINE_{name}"), None)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def find(api: Api, likely_namespace: str) -> list[Release] | None:
    """The installed releases, or None if the caller may not list Deployments where they could be."""
    with suppress(Forbidden):
        return list(map(Release, api.pages("/apis/apps/v1/deployments", labelSelector=_OURS)))
    with suppress(Forbidden):
        path = f"/apis/apps/v1/namespaces/{likely_namespace}/deployments"
        return list(map(Release, api.pages(path, labelSelector=_OURS))) or None
    return None
