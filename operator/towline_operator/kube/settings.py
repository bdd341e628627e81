"""The operator's settings, which the Helm chart passes as environment variables."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, Json, field_validator

from towline.resources.fields import Duration
from towline.resources.pool import WorkerPoolSpec
from towline.resources.problems import validate
from towline.store import layout
from towline_operator.core.model.config import Config
from towline_operator.core.model.events import DispatchRef

_PREFIX = "TOWLINE_"


class WorkerImage(BaseModel):
    """The default worker image. It also provides the runtime for pods with other images."""

    name: str
    pull_policy: str = Field("IfNotPresent", alias="pullPolicy")
    pull_secrets: list[dict[str, str]] = Field([], alias="pullSecrets")


class Settings(BaseModel):
    """Each field is read from the variable TOWLINE_ and its name in capitals."""

    namespace: str
    service: str  # also the name of the Lease and, with a suffix, of the Secrets
    pod_name: str
    pod_uid: str
    namespaces: Json[list[str]] = []  # those that it serves; empty for all
    lease_seconds: int = Field(10, ge=1)
    tls_secret: str = ""
    store_url: str
    worker_image: Json[WorkerImage]
    default_pool: Json[dict[str, Any]] | None = None
    approved_pools: bool = False
    gateway_port: int = 8443  # of the Service
    listen_port: int = 8443  # of the pod, to which the Service leads
    transfer_port: int = 0  # of the pod, for large values; with 0 they go through `listen_port`
    probe_port: int = 8081
    archive_after: Duration = 3600.0
    ttl_after_finished: Duration | None = None
    max_finished_nodes: int = Field(20_000, ge=0)
    read_hosts: bool = True
    assigned_users: bool = False  # the cluster gives each pod its UID, and refuses a fixed one
    write_concurrency: int = Field(32, ge=1)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        variables = {name: _PREFIX + name.upper() for name in cls.model_fields}
        return cls.model_validate({name: environment[v] for name, v in variables.items() if v in environment})

    @field_validator("default_pool")
    @classmethod
    def _is_a_pool(cls, spec: dict[str, Any] | None) -> dict[str, Any] | None:
        validate(WorkerPoolSpec, spec or {})
        return spec

    @property
    def gateway_host(self) -> str:
        return f"{self.service}.{self.namespace}.svc"

    @property
    def gateway_url(self) -> str:
        """Where workers find the operator."""
        return f"https://{self.gateway_host}:{self.gateway_port}"

    @property
    def transfer_url(self) -> str:
        """It has a Service of its own, because clients expect the gateway's to have one port."""
        return f"https://{self.service}-data.{self.namespace}.svc:{self.gateway_port}"

    def core_config(self, epoch: int, *, after_crash: bool) -> Config:
        return Config(
            epoch,
            after_crash=after_crash,
            node_writes=self.write_concurrency * 3 // 2,  # some writes are still storing their objects
            worker_image=self.worker_image.name,
            approved_pools=self.approved_pools,
            archive_after=self.archive_after,
            finished_nodes=self.max_finished_nodes,
            ttl_after_finished=self.ttl_after_finished,
        )

    def client_url(self, dispatch: DispatchRef) -> str:
        """Where clients find a Dispatch's data: a path on the API server, which proxies to the operator."""
        service = f"https:{self.service}:{self.gateway_port}"
        proxy = f"/api/v1/namespaces/{self.namespace}/services/{service}/proxy"
        return proxy + layout.route(dispatch.namespace, dispatch.uid)
