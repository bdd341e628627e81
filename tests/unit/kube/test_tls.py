"""The gateway's certificates over the years, as a worker's own link and store meet them."""

import asyncio
import base64
import ssl
import time
from dataclasses import astuple, replace

import aiohttp
import pytest
from aiohttp import web
from tests.unit.kube.objects import Objects, settings

from towline.protocol import tls, wire
from towline_operator.engine.platform import Unavailable
from towline_operator.kube import certificates
from towline_operator.kube.api import SECRETS
from towline_operator.kube.tls import Tls
from towline_worker.settings import BadSettings, read_settings
from towline_worker.storage.store import StoreClient

HOST = "towline.ns.svc"
DAY = 86400


class Loopback(aiohttp.ThreadedResolver):
    async def resolve(self, host, port=0, family=0):
        return [each | {"hostname": host} for each in await super().resolve("127.0.0.1", port, family)]


class Site:
    """An operator's TLS, and a worker to which the kubelet passes what is published."""

    def __init__(self, directory):
        self.objects, self.now, self.ca_file = Objects(), time.time(), directory / "ca.crt"
        self.runner = None

    async def start(self, serve, **options):
        async def publish(authorities):
            self.ca_file.write_text(authorities)

        async def answer(request):
            await request.read()
            return web.json_response({"url": "/data"})

        self.tls = Tls(await serve(self.objects.handle), settings(**options), publish, lambda: self.now)
        await self.tls.refresh()
        self.runner = web.ServerRunner(web.Server(answer))
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=self.tls.context).start()
        self.port = self.runner.addresses[0][1]
        self.worker = read_settings(
            {wire.URL_VARIABLE: f"https://{HOST}:{self.port}", tls.CA_FILE_VARIABLE: str(self.ca_file)}
        )

    def give(self, identity):
        encoded = (base64.b64encode(part.encode()).decode() for part in astuple(identity))
        data = dict(zip(("tls.crt", "tls.key", "ca.crt"), encoded, strict=True))
        self.objects.put(SECRETS.path("ns", "own"), {"metadata": {}, "data": data})

    async def upload(self):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=Loopback())) as session:
            await StoreClient(self.worker, session, session).put("uid", "name", b"bytes")

    async def certificate(self):
        return await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", self.port))


@pytest.fixture
async def site(tmp_path):
    site = Site(tmp_path)
    yield site
    if site.runner:
        await site.runner.cleanup()


def identity(host=HOST, age=0):
    return certificates.issue(certificates.new_authority(time.time() - age), host, time.time() - age)


async def test_a_certificate_is_renewed_before_it_expires_and_open_connections_stay(site, serve):
    site.now -= 25 * DAY
    await site.start(serve)
    first, authority = await site.certificate(), site.ca_file.read_text()
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", site.port, ssl=site.worker.tls(), server_hostname=HOST
    )

    site.now += 15 * DAY
    await site.tls.refresh()
    assert await site.certificate() == first
    site.now += 10 * DAY
    await site.tls.refresh()
    assert await site.certificate() != first
    assert site.ca_file.read_text() == authority
    await site.upload()
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    assert b"200 OK" in await reader.read()
    writer.close()


@pytest.mark.parametrize("cause", ["age", "deletion"])
async def test_workers_trust_a_new_authority_before_it_is_used_and_then_not_the_old(site, serve, cause):
    await site.start(serve)
    first, old = await site.certificate(), site.ca_file.read_text()
    site.objects.clear()
    if cause == "age":
        site.give(certificates.new_authority(site.now - 7 * 365 * DAY))
        site.objects[SECRETS.path("ns", "towline-ca")] = site.objects.pop(SECRETS.path("ns", "own"))
    aged = [dict(each["data"]) for each in site.objects.values()]

    await site.tls.refresh()
    assert await site.certificate() == first
    await site.upload()
    announced = site.ca_file.read_text()

    await site.tls.refresh()
    assert await site.certificate() != first
    assert old not in site.ca_file.read_text()
    assert [each["data"] for each in site.objects.values()] != aged
    await site.upload()
    site.ca_file.write_text(announced)  # a kubelet that is behind
    await site.upload()
    site.ca_file.write_text(old)
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await site.upload()


async def test_a_successor_is_trusted_by_the_workers_of_its_predecessor(site, serve):
    await site.start(serve)
    trusted = site.ca_file.read_text()
    await site.runner.cleanup()
    await site.start(serve)
    assert site.ca_file.read_text() == trusted


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda _: identity("elsewhere"), "not valid for 'towline.ns.svc'"),
        (lambda _: identity(age=40 * DAY), "expired"),
        (lambda good: replace(good, key=identity().key), "(?i)mismatch"),
        (lambda good: replace(good, authority=identity().authority), "issuer"),
        (lambda good: replace(good, authority=""), "lacks ca.crt"),
        (lambda good: replace(good, certificate="text"), "PEM"),
    ],
)
async def test_an_administrators_secret_that_workers_would_refuse_is_named_and_not_used(
    site, serve, spoil, why
):
    site.give(good := identity())
    await site.start(serve, tls_secret="own")
    site.give(spoil(good))
    with pytest.raises(Unavailable, match=why):
        await site.tls.refresh()
    assert await site.certificate() == good.certificate
    await site.upload()


def test_a_worker_that_was_given_an_authority_never_speaks_plain_http():
    with pytest.raises(BadSettings, match="https://"):
        read_settings({wire.URL_VARIABLE: "http://towline", tls.CA_FILE_VARIABLE: "ca.crt"})
