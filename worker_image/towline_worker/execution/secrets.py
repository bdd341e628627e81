"""Reads the secrets that a task's `env` names."""

import json
import os

from towline.protocol import references
from towline_worker.settings import Settings


class MissingSecret(Exception):
    pass


def read_secrets(env: dict[str, str], settings: Settings) -> dict[str, str]:
    """The values, keyed by "NAME/KEY". They are read for each attempt, since the kubelet updates them."""
    return {
        reference.target: _read(reference.target, variable, settings)
        for variable, template in env.items()
        if "$secret" in template
        for reference in references.find(json.loads(template))
        if reference.kind == "$secret"
    }


def _read(target: str, variable: str, settings: Settings) -> str:
    name, key = target.split("/")
    needs = f"env {variable} needs the key {key!r} of the Secret {name!r}"
    try:
        if settings.secrets:
            return (settings.secrets / name / key).read_bytes().decode()
        return os.fsencode(settings.task_environment[key]).decode()
    except KeyError:
        raise MissingSecret(
            f"{needs}, which a local run takes from the environment; set the variable {key}"
        ) from None
    except OSError as error:
        raise MissingSecret(
            f"{needs}, which this worker cannot read ({error.strerror}); "
            "check that the Secret exists with that key, and that the pool's `secrets` lists it"
        ) from None
    except UnicodeError:
        raise MissingSecret(f"{needs}, which is not UTF-8 text; mount it as a volume instead") from None
