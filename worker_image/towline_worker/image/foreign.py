"""What an agent does differently in an image that is not its own, where it runs from the runtime."""

import os
import pwd
import sys
from pathlib import Path

from towline import runtime

_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def runtime_root() -> Path | None:
    """The runtime that this process runs from, if it does."""
    root = Path(sys.executable).parent.parent
    return root if (root / runtime.LOADER).exists() else None


def shield_tls(root: Path) -> None:
    """Call before OpenSSL is loaded. The image's configuration of it may be for another version."""
    os.environ["OPENSSL_CONF"] = os.devnull
    authorities = next(filter(os.path.isfile, _AUTHORITIES), str(root / runtime.AUTHORITIES))
    os.environ.setdefault("SSL_CERT_FILE", authorities)


def with_an_account(environment: dict[str, str], home: Path) -> dict[str, str]:
    """Many programs need a home and a user's name, and the image may know nothing of the pod's user."""
    added = {}
    if (given := environment.get("HOME") or "/") == "/" or not os.access(given, os.R_OK | os.X_OK):
        home.mkdir()
        added["HOME"] = str(home)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        added["USER"] = environment.get("USER") or "towline"
    return environment | added
