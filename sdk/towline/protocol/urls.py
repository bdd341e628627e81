"""The URLs from which tasks take inputs, and to which they publish outputs."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from towline.protocol import limits

BUCKETS = ("s3://", "gs://", "az://")
HTTPS = "https://"
FILE = "file:"

_LONGEST = 8192


class BadUrl(ValueError):
    pass


class InBucket(NamedTuple):
    bucket: str  # with its scheme
    key: str  # taken literally, as the clouds' own commands do; empty or ending in "/" for a prefix


def shown(url: str) -> str:
    """For messages: without the user, password, query and fragment, any of which may be a credential."""
    if url.startswith(FILE):
        return limits.head(url, 256)
    return limits.head(re.sub(r"(?<=//)[^/]*@", "", re.split("[?#]", url)[0], count=1), 256)


def in_bucket(url: str) -> InBucket:
    found = re.fullmatch(r"(\w+://[A-Za-z0-9][-._A-Za-z0-9]*)(?:/([^?]*))?", url)
    if not found:
        raise BadUrl(
            "a bucket's URL is SCHEME://BUCKET/KEY, with no user, port or query; "
            "the endpoint and credentials are the pool's"
        )
    key = found[2] or ""
    if key and {"", ".", ".."} & set(key.removesuffix("/").split("/")):
        raise BadUrl(f"{shown(url)} has an empty part, `.` or `..` in its key")
    return InBucket(found[1], key)


def local_path(url: str) -> str:
    return url.removeprefix(FILE).removeprefix("//")


def check_source(url: str) -> None:
    """Raises `BadUrl` unless a task can take this as an input."""
    _check_text(url)
    if url.startswith(BUCKETS):
        in_bucket(url)
    elif not url.startswith(HTTPS):
        raise BadUrl(f"{shown(url)!r} does not begin with s3://, gs://, az:// or https://, nor with file:")
    elif not has_host(url):
        raise BadUrl("an https:// URL needs a valid host and port")


def check_target(url: str) -> None:
    """Raises `BadUrl` unless a task can publish to this."""
    _check_text(url)
    if url.startswith(BUCKETS):
        in_bucket(url)
    elif not (url.startswith(FILE) and local_path(url)):
        raise BadUrl(f"{shown(url)!r} is neither in a bucket (s3://, gs:// or az://) nor file:PATH")


def has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_text(url: str) -> None:
    if len(url) > _LONGEST:
        raise BadUrl(f"a URL has at most {_LONGEST:,} characters")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", url):
        raise BadUrl("a URL cannot hold a control character")
