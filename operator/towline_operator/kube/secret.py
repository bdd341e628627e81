"""The operator's secret key, from which it derives access keys and the MACs that identify its pods."""

import base64
import secrets

from towline_operator.kube.api import SECRETS, ApiClient


async def load_secret(api: ApiClient, namespace: str, name: str) -> bytes:
    """Read the key, creating it on first use. The chart cannot: each `helm template` would make a new one."""
    found = await api.get(SECRETS.path(namespace, name))
    if found is None:
        data = {"key": base64.b64encode(secrets.token_bytes(32)).decode()}
        secret = {"metadata": {"name": name}, "immutable": True, "data": data}
        found = await api.write("POST", SECRETS.path(namespace), secret)
    return base64.b64decode(found["data"]["key"])
