"""Large values pass between a worker and the operator's second process, and not through its event loop."""

import dataclasses
import os
import socket
import time
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port
from tests.integration.store.test_gateway import KEYS, OURS, authenticate, engine
from tests.waiting import until

from towline.data import encoded
from towline.protocol import wire
from towline.protocol.limits import MIB
from towline.store import layout
from towline_operator.gateway import transfers
from towline_operator.gateway.app import make_app
from towline_operator.kube import certificates
from towline_operator.kube.transfer_process import TransferProcess
from towline_operator.store import open_store
from towline_worker.settings import read_settings
from towline_worker.storage.store import StoreClient, TransferRejected, retry_transfer

__all__ = ["engine"]

HOST = "localhost"  # the certificate has only the gateway's name, and the transfer port is reached by another


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
async def site(engine, store, tmp_path):
    authority, port = certificates.new_authority(time.time()), unused_port()
    site = SimpleNamespace(port=port, through_gateway=[], directory=tmp_path)
    site.renew = lambda: setattr(site, "certificate", certificates.issue(authority, HOST, time.time()))
    site.renew()
    site.process = TransferProcess(
        str(tmp_path / "store"), port, f"https://127.0.0.1:{port}", HOST, lambda: site.certificate
    )

    @web.middleware
    async def note(request, handler):
        site.through_gateway += [request.method] * ("/data/" in request.path)
        return await handler(request)

    app = make_app(engine, store, authenticate, KEYS)
    app.middlewares.append(note)
    app[transfers.SIGN] = lambda *request: site.process.sign(*request)
    (tmp_path / "token").write_text("token-a")
    (tmp_path / "ca").write_text(authority.certificate)
    async with TestServer(app) as server, aiohttp.ClientSession() as site.session:
        settings = read_settings({wire.URL_VARIABLE: f"http://{HOST}:{server.port}"})
        site.settings = dataclasses.replace(settings, token_file=tmp_path / "token", ca_file=tmp_path / "ca")
        site.worker = StoreClient(site.settings, site.session, None)
        yield site
    await site.process.stop()


async def round_trip(site, size):
    digest = encoded.digest_of(data := os.urandom(size))
    (file := site.directory / "file").write_bytes(data)
    name = layout.object_name(digest)
    await retry_transfer(lambda: site.worker.put(OURS.uid, name, file), lambda _: None)
    assert await site.worker.get(OURS.uid, name, site.directory / "back") == digest


def children():
    return [each for each in psutil.Process().children() if "transfer_process" in " ".join(each.cmdline())]


async def test_only_large_values_start_the_process_whose_memory_stays_flat(site):
    def peak():
        with open(f"/proc/{children()[0].pid}/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    await round_trip(site, MIB - 1)
    assert site.through_gateway == ["PUT", "GET"] and not children()
    await round_trip(site, 8 * MIB)
    before = peak()
    await round_trip(site, 96 * MIB)
    assert len(site.through_gateway) == 2 and peak() - before < 24 * MIB


async def test_the_process_is_started_again_after_a_crash_and_for_a_new_certificate(site):
    await round_trip(site, MIB)
    (first,) = children()
    first.kill()
    await until(lambda: not first.is_running())
    await round_trip(site, MIB)
    (second,) = children()
    site.renew()
    await round_trip(site, MIB)
    assert len(children()) == 1 and not second.is_running() and site.through_gateway == []


async def test_a_url_is_good_for_one_method_and_one_objects_bytes_and_not_for_ever(site, monkeypatch):
    async def status(method, url):
        tls = {"ssl": site.settings.tls(), "server_hostname": HOST}
        async with site.session.request(method, url, data=b"data", **tls) as response:
            return response.status

    digest = encoded.digest_of(b"data")
    url = await site.process.sign(key := f"v1/a/uid/objects/{digest}", "PUT")
    monkeypatch.setattr(transfers, "_SIGNED_SECONDS", -1)
    expired = await site.process.sign(key, "PUT")
    for wrong in (url.partition("?")[0], url.replace("/a/", "/b/"), url + "é", expired):
        assert await status("PUT", wrong) == 403
    monkeypatch.undo()
    assert (await status("GET", url), await status("PUT", url)) == (403, 204)
    with pytest.raises(TransferRejected, match="do not have the digest"):
        await site.worker.put(OURS.uid, layout.object_name(digest), bytes(MIB))
    assert [path.read_bytes() for path in (site.directory / "store").glob("**/objects/*")] == [b"data"]


async def test_the_gateway_serves_a_worker_that_cannot_reach_the_port(site):
    async def sign(key, method):
        return f"https://127.0.0.1:{closed.getsockname()[1]}/{key}"

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site.process.sign = sign
        await round_trip(site, MIB)
    assert site.through_gateway == ["PUT", "GET"]


async def test_the_gateway_serves_large_values_if_the_process_cannot_start(site):
    with socket.create_server(("", site.port)):
        await round_trip(site, MIB)
    assert site.through_gateway == ["PUT", "GET"]
