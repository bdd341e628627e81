"""Adjustments for running from the copied runtime, in an image that was not built for Towline."""

import os
import pwd
import sys
from pathlib import Path

from towline.protocol import runtime

_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def runtime_root() -> Path | None:
    """The runtime's directory, or None if this process runs from an ordinary installation."""
    root = Path(sys.executable).parent.parent
    return root if (root / runtime.LOADER).exists() else None


def isolate_openssl(root: Path) -> None:
    """Ignore the image's OpenSSL configuration, which may be for another version.

    Call this before `ssl` is imported.
    """
    os.environ["OPENSSL_CONF"] = os.devnull
    authorities = next(filter(os.path.isfile, _AUTHORITIES), str(root / runtime.AUTHORITIES))
    os.environ.setdefault("SSL_CERT_FILE", authorities)


def with_home_and_user(environment: dict[str, str], home: Path) -> dict[str, str]:
    """Add HOME and USER if the image has no account for the pod's user, since many programs need them."""
    added = {}
    if (given := environment.get("HOME") or "/") == "/" or not os.access(given, os.R_OK | os.X_OK):
        home.mkdir()
        added["HOME"] = str(home)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        added["USER"] = environment.get("USER") or "towline"
    return environment | added
