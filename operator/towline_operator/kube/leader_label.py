"""Points the Service at the leader by a label.

Readiness cannot do that, since a rollout needs standbys to be ready too.
"""

from towline.protocol import names
from towline_operator.kube.api import MERGE_PATCH, PODS, ApiClient
from towline_operator.kube.settings import Settings

LEADER_LABEL = f"{names.GROUP}/leader"


async def label_leader_pod(api: ApiClient, settings: Settings) -> None:
    """Put the label that the Service selects on this pod, and remove it from any other."""
    found = api.list(
        PODS, settings.namespace, metadata_only=True, labelSelector=f"{LEADER_LABEL}={settings.service}"
    )
    labelled = {pod["metadata"]["name"] async for pod in found}
    for name in sorted(labelled ^ {settings.pod_name}, key=lambda name: name != settings.pod_name):
        patch = {"metadata": {"labels": {LEADER_LABEL: None if name in labelled else settings.service}}}
        await api.write(
            "PATCH", PODS.path(settings.namespace, name), patch, content_type=MERGE_PATCH, metadata_only=True
        )
