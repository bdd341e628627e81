"""Reads users' `https://` URLs. Only GET is used, since a signed URL allows one method."""

import asyncio
import functools
import hashlib
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

import aiohttp
from yarl import URL

from towline.protocol import limits
from towline_worker.storage.store import StoreUnavailable, TransferRejected

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=120)

# Not aiohttp's own context: a local run's first worker imports aiohttp without the system's certificates.
tls_context = functools.cache(ssl.create_default_context)


@dataclass(frozen=True, slots=True)
class Download:
    version: str
    location: str  # where redirects led, without the query; a validator holds only there
    conditions: dict[str, str]  # the headers that ask whether it has changed; empty if there is no way


def verbatim(url: str) -> URL:
    """Encoding a signed URL again would invalidate it."""
    return URL(url, encoded=url.isascii() and " " not in url)


def describe(error: Exception) -> str:
    """Why a request failed. The error's own text may contain the URL."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its server's certificate is not trusted; name its authority's file in SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host's name cannot be resolved"
    return f"its server cannot be reached, or broke off ({type(error).__name__})"


def check_status(status: int) -> None:
    if not 200 <= status < 300:
        kind = StoreUnavailable if status >= 500 or status in (408, 429) else TransferRejected
        raise kind(f"its server answers with status {status}")


async def version(session: aiohttp.ClientSession, url: str) -> str | None:
    """The object's version, or None if only its content can tell."""
    async with _get(session, url, {}) as response:
        return _version(response)


async def download(session: aiohttp.ClientSession, url: str, target: Path, held: Download | None) -> Download:
    """Write the object to `target`, or return `held` if that is still its version."""
    async with _get(session, url, held.conditions if held else {}) as response:
        location, found = _location(response), _version(response)
        if held and (found == held.version or (response.status == 304 and location == held.location)):
            return held
        if response.status != 304:
            digest = hashlib.sha256()
            with target.open("wb") as file:
                async for chunk in response.content.iter_chunked(limits.MIB):
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            return Download(found or digest.hexdigest(), location, _conditions(response))
    return await download(session, url, target, None)  # the answer was about another object


@asynccontextmanager
async def _get(
    session: aiohttp.ClientSession, url: str, headers: dict[str, str]
) -> AsyncIterator[aiohttp.ClientResponse]:
    try:
        async with session.get(
            verbatim(url),
            headers=headers | {"Accept-Encoding": "identity"},
            timeout=_TIMEOUT,
            ssl=tls_context(),
            read_bufsize=limits.MIB,
            middlewares=(_only_https,),
        ) as response:
            if not (headers and response.status == 304):
                check_status(response.status)
            yield response
    except (aiohttp.ClientConnectorCertificateError, aiohttp.TooManyRedirects) as error:
        raise TransferRejected(describe(error)) from None
    except ValueError:
        raise TransferRejected("it is not a valid URL, or redirects to one that is not") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise StoreUnavailable(describe(error)) from None


async def _only_https(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if request.url.scheme != "https":
        raise TransferRejected("it redirects to a URL that is not https://")
    return await send(request)


def _location(response: aiohttp.ClientResponse) -> str:
    return str(response.url.with_query(None))


def _strong_etag(response: aiohttp.ClientResponse) -> str | None:
    etag = response.headers.get("ETag", "")
    return etag if etag and etag.isascii() and not etag.startswith("W/") else None


def _version(response: aiohttp.ClientResponse) -> str | None:
    etag = _strong_etag(response)
    return etag and f"{_location(response)} {etag}"


def _conditions(response: aiohttp.ClientResponse) -> dict[str, str]:
    if etag := _strong_etag(response):
        return {"If-None-Match": etag}
    try:
        modified, now = (parsedate_to_datetime(response.headers[name]) for name in ("Last-Modified", "Date"))
        # An object that was written in this very second may be written again with the same date.
        return {"If-Modified-Since": response.headers["Last-Modified"]} if modified < now else {}
    except (KeyError, ValueError, TypeError):
        return {}
