"""Finds the cluster and the caller's credentials as kubectl does."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubernetes import client, config

from towline.errors import TowlineError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    configuration: Any
    context: str | None  # None inside a pod
    namespace: str

    def authorization(self) -> str | None:
        """The header's value. An exec plugin runs again, and a token file is read again, when it is due."""
        token = self.configuration.auth_settings().get("BearerToken")
        return str(token["value"]).strip() if token else None


def load(context: str | None) -> Credentials:
    # The package reads KUBECONFIG once, on import; a notebook may set it later.
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    configuration = client.Configuration()
    has_file = any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep))
    if not has_file and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise TowlineError(
            f"there is no kubeconfig at {paths}; set KUBECONFIG to use a cluster. "
            "With none, start runs with `towline run`, and add --local to the commands that act on them"
        )
    try:
        if not has_file:
            config.load_incluster_config(configuration)
            return Credentials(configuration, None, _POD_NAMESPACE.read_text().strip())
        loader = config.kube_config.KubeConfigLoader(
            config.kube_config.KubeConfigMerger(paths).config, context, config_base_path=None
        )
        loader.load_and_set(configuration)
        chosen = loader.current_context
    except Exception as error:  # a malformed file fails in many ways
        source = f"the kubeconfig {paths}" if has_file else "this pod's service account"
        which = f" for the context {context!r}" if context else ""
        raise TowlineError(f"{source} cannot be used{which}: {error}") from error
    return Credentials(configuration, chosen["name"], chosen["context"].get("namespace") or "default")
