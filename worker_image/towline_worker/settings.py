"""The agent's configuration, which comes from its environment."""

import functools
import re
import socket
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from towline.protocol import limits, tls, wire
from towline_worker.runner.protocol import DEVICES_VARIABLE

GRACE_VARIABLE = "TOWLINE_GRACE_SECONDS"

_PRIVATE = (
    wire.URL_VARIABLE,
    wire.TOKEN_FILE_VARIABLE,
    tls.CA_FILE_VARIABLE,
    wire.SCRATCH_VARIABLE,
    wire.CACHE_BYTES_VARIABLE,
    wire.DISK_BYTES_VARIABLE,
    wire.PARENT_VARIABLE,
    wire.REUSED_VARIABLE,
    wire.SECRETS_VARIABLE,
)

# Aiohttp reuses a connection only for the same context.
_client_context = functools.lru_cache(maxsize=1)(tls.client_context)


class BadSettings(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Settings:
    url: str
    token_file: Path | None
    ca_file: Path | None
    worker: str
    host: str | None
    address: str
    slots: int
    scratch: Path
    devices: tuple[str, ...]
    cache_bytes: int
    secrets: Path | None
    watch_stdin: bool
    is_reused: bool
    grace: float  # seconds between SIGTERM and SIGKILL; several other timeouts are multiples of it
    task_environment: dict[str, str]
    runtime: Path | None  # the copied runtime's directory, if the agent runs from one

    def authorization(self) -> dict[str, str]:
        """The token is read for every use, because the kubelet replaces it."""
        return {"Authorization": f"Bearer {self.token_file.read_text().strip()}"} if self.token_file else {}

    def tls(self) -> ssl.SSLContext | bool:
        """The context that verifies the operator.

        The CA file is read for each use, because the kubelet replaces it when the CA changes.
        """
        return _client_context(self.ca_file.read_text()) if self.ca_file else True


def read_settings(env: Mapping[str, str], runtime: Path | None = None) -> Settings:
    url = env.get(wire.URL_VARIABLE, "").rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise BadSettings(f"{wire.URL_VARIABLE} must be the operator's address, as https://HOST:PORT")
    token_file, secrets = env.get(wire.TOKEN_FILE_VARIABLE), env.get(wire.SECRETS_VARIABLE)
    ca_file = env.get(tls.CA_FILE_VARIABLE)
    if ca_file and not url.startswith("https://"):
        raise BadSettings(
            f"{wire.URL_VARIABLE} must begin with https://, since {tls.CA_FILE_VARIABLE} is set"
        )
    return Settings(
        url=url,
        token_file=Path(token_file) if token_file else None,
        ca_file=Path(ca_file) if ca_file else None,
        worker=env.get(wire.WORKER_VARIABLE) or socket.gethostname().lower(),
        host=env.get(wire.HOST_VARIABLE) or None,
        address=env.get(wire.ADDRESS_VARIABLE, ""),
        slots=int(_number(env, wire.SLOTS_VARIABLE, 1, least=1)),
        scratch=Path(env.get(wire.SCRATCH_VARIABLE) or tempfile.gettempdir()).resolve(),
        devices=_devices(env),
        cache_bytes=int(_number(env, wire.CACHE_BYTES_VARIABLE, _default_cache_bytes(env))),
        secrets=Path(secrets) if secrets else None,
        watch_stdin=bool(env.get(wire.PARENT_VARIABLE)),
        is_reused=bool(env.get(wire.REUSED_VARIABLE)),
        grace=_number(env, GRACE_VARIABLE, 5),
        task_environment=task_environment(env),
        runtime=runtime,
    )


def task_environment(env: Mapping[str, str]) -> dict[str, str]:
    return {"PYTHONUNBUFFERED": "1"} | {key: env[key] for key in env if key not in _PRIVATE}


def _number(env: Mapping[str, str], name: str, default: float, least: int = 0) -> float:
    if not (text := env.get(name)):
        return default
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", text) or float(text) < least:
        raise BadSettings(f"{name} must be a number, {least} or more, not {text!r}")
    return float(text)


def _default_cache_bytes(env: Mapping[str, str]) -> float:
    """Half of the pod's ephemeral storage is left for tasks' files. Exceeding it gets the pod evicted."""
    return min(_number(env, wire.DISK_BYTES_VARIABLE, 0) / 2 or 2 * limits.GIB, 2 * limits.GIB)


def _devices(env: Mapping[str, str]) -> tuple[str, ...]:
    count = int(_number(env, wire.GPUS_VARIABLE, 0))
    if DEVICES_VARIABLE not in env:
        return tuple(map(str, range(count)))
    return tuple(name.strip() for name in env[DEVICES_VARIABLE].split(",") if name.strip())[:count]
