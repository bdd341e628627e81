"""Finds the cluster and the caller's identity as kubectl does.

The `kubernetes` package does the work, except where it behaves differently from kubectl.
"""

import base64
import ipaddress
import math
import os
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from kubernetes import client, config
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader
from urllib3 import HTTPHeaderDict

from towline.client import kubeconfig
from towline.errors import TowlineError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_FILE_SECONDS = 60
_OVERRIDE_A_PLUGIN = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


@dataclass(frozen=True)
class Credentials:
    configuration: Any
    context: str | None  # None inside a pod
    namespace: str
    proxy_url: str | None = None
    impersonation: HTTPHeaderDict = field(default_factory=HTTPHeaderDict)
    expires: float = math.inf  # when to load them again, in seconds since 1970

    @property
    def server(self) -> str:
        return str(self.configuration.host).rstrip("/")

    def headers(self) -> HTTPHeaderDict:
        token = self.configuration.auth_settings().get("BearerToken")
        return self.impersonation | ({"Authorization": token["value"].strip()} if token else {})


def load(paths: str, context: str | None) -> Credentials:
    source = f"the kubeconfig {paths}"
    try:
        merged = kubeconfig.merge(paths)
        if context := context or merged.safe_get("current-context"):
            return _of_context(merged, context)
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            source, configuration = "this pod's service account", client.Configuration()
            config.load_incluster_config(configuration)
            return Credentials(configuration, None, _default_namespace())
    except Exception as error:  # a malformed file fails in many ways
        which = f" for the context {context!r}" if context else ""
        raise TowlineError(f"{source} cannot be used{which}: {error}") from error
    if len(merged["contexts"]):
        raise TowlineError(
            f"{source} has no current context; give --context, or run `kubectl config use-context`"
        )
    raise TowlineError(
        f"there is no kubeconfig at {paths}; set KUBECONFIG to use a cluster. "
        "With none, start runs with `towline run`, and add --local to the commands that act on them"
    )


def _default_namespace() -> str:
    """Inside a pod, kubectl takes the pod's namespace even for a context of a kubeconfig."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and (_ACCOUNT / "token").is_file():
        return os.environ.get("POD_NAMESPACE") or (_ACCOUNT / "namespace").read_text().strip()
    return "default"


def _of_context(merged: Any, name: str) -> Credentials:
    context = merged["contexts"].get_with_name(name)["context"].value
    cluster = merged["clusters"].get_with_name(context.get("cluster"))["cluster"]
    entry = merged["users"].get_with_name(context.get("user"), safe=True)
    user, expires = entry["user"].value if entry else {}, math.inf
    if "://" not in cluster["server"]:
        cluster.value["server"] = f"https://{cluster['server']}"
    # Without TLS, kubectl sends no credentials. We do send them to loopback, where nobody else can read them.
    if (url := urlsplit(cluster["server"])).scheme == "http" and not is_loopback(url.hostname or ""):
        for key in (*_OVERRIDE_A_PLUGIN, "exec", "auth-provider"):
            user.pop(key, None)
    # We run the plugin ourselves, because the package would log a failure and go on without credentials.
    if (plugin := user.pop("exec", None)) and not _OVERRIDE_A_PLUGIN & user.keys():
        issued, expires = _run_plugin(plugin, Path(entry.path).parent, cluster)
        user |= issued
    elif "tokenFile" in user:
        if (Path(entry.path).parent / user["tokenFile"]).exists():
            user.pop("token", None)  # of the two, kubectl prefers the file
        expires = time.time() + _TOKEN_FILE_SECONDS
    configuration = client.Configuration()
    KubeConfigLoader(merged, name, config_base_path=None).load_and_set(configuration)
    if "auth-provider" in user and not configuration.api_key:
        raise ValueError("its auth-provider gave no token; use an exec plugin in its place")
    namespace = context.get("namespace") or _default_namespace()
    return Credentials(
        configuration, name, namespace, cluster.safe_get("proxy-url"), _impersonation(user), expires
    )


def _run_plugin(plugin: dict[str, Any], folder: Path, cluster: Any) -> tuple[dict[str, str], float]:
    """Run an exec plugin. Returns its credentials as fields of a kubeconfig's user, and their expiry."""
    command = str(folder / plugin["command"]) if os.sep in plugin["command"] else plugin["command"]
    try:
        status = ExecProvider(ConfigNode("exec", plugin | {"command": command}), None, cluster).run() or {}
    except FileNotFoundError:
        raise ValueError(
            f"its exec plugin {command} is not installed. {plugin.get('installHint') or ''}"
        ) from None
    except AttributeError:  # the package raises this when the plugin's error has gone to the terminal
        raise ValueError(f"its exec plugin {command} failed") from None
    except (config.ConfigException, OSError) as error:
        raise ValueError(f"its exec plugin {command} failed: {error}") from None
    issued = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") and status.get("clientKeyData"):
        issued["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode())
        issued["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
    if not issued:
        raise ValueError(f"its exec plugin {command} gave neither a token nor a certificate and its key")
    expiry = status.get("expirationTimestamp")
    return issued, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf


def _impersonation(user: dict[str, Any]) -> HTTPHeaderDict:
    pairs = [(header, user[key]) for header, key in (("User", "as"), ("Uid", "as-uid")) if key in user]
    pairs += [("Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if pairs and "as" not in user:
        raise ValueError("as-uid, as-groups and as-user-extra need `as`, the user to act as")
    # Headers are sent as Latin-1, and the API server reads them as UTF-8.
    return HTTPHeaderDict(
        [(f"Impersonate-{name}", value.encode().decode("latin-1")) for name, value in pairs]
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
