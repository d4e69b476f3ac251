"""The address rule is tested as a pure function; every connection is to loopback."""

import asyncio
import contextlib
import gzip
import logging
import socket
import ssl
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from mirage_guard.errors import LimitError
from mirage_guard.images import UnusableImage, fetch, limits, open_images, open_url
from tests.images.samples import distance, saved, scene

PNG = saved(scene())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        route, _, query = self.path.rpartition("/")[2].partition("?")
        with contextlib.suppress(OSError):
            getattr(self, route)(query)

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def image(self, _):
        self.reply(200, gzip.compress(PNG), Content_Encoding="gzip")

    def gone(self, _):
        self.reply(404, PNG)

    def hops(self, left):
        self.reply(302, Location=f"hops?{int(left) - 1}" if int(left) > 1 else "image")

    def away(self, _):
        self.reply(302, Location=self.server.target)

    def cut(self, _):
        self.reply(200, PNG[:100], Content_Length=len(PNG))

    def announced(self, _):
        self.reply(200, Content_Length=10**12)

    def packed(self, _):
        self.reply(200, gzip.compress(bytes(5_000_000)), Content_Encoding="gzip")

    def endless(self, _):
        self.reply(200)
        while True:
            self.wfile.write(bytes(65536))

    def drip(self, _):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        while True:
            self.wfile.write(b"a")
            time.sleep(0.02)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.setenv(name, "")


@pytest.fixture
def loopback_is_public(monkeypatch):
    monkeypatch.setattr(fetch, "is_public", lambda address: address in ("127.0.0.1", "::1"))


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_public_addresses(address):
    assert fetch.is_public(address)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1%eth0", "fec0::1", "fd00::1", "ff02::1", "2001::1", "::10.0.0.1"),
        *("::ffff:127.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::"),
    ],
)
def test_other_addresses(address):
    assert not fetch.is_public(address)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_private_addresses_are_refused_by_default(server, host):
    with pytest.raises(UnusableImage, match="allow_private_urls") as caught:
        open_images(f"http://{host}:{server.server_port}/image")
    assert caught.value.cause == "unfetchable"
    assert not server.requests


def test_fetch_when_allowed_even_inside_an_event_loop(server):
    async def main():
        return open_images(f"{server.url}/hops?5", allow_private_urls=True)

    assert distance(asyncio.run(main())[0].frames()[0], scene()) == 0


@pytest.mark.usefixtures("loopback_is_public")
def test_each_redirect_is_checked(server, tmp_path):
    server.target = f"http://127.0.0.2:{server.server_port}/image"
    with pytest.raises(UnusableImage, match="private address"):
        open_url(f"{server.url}/away")
    server.target = (tmp_path / "a.png").as_uri()
    with pytest.raises(UnusableImage, match="not a data:, http or https URL"):
        open_url(f"{server.url}/away")


@pytest.mark.usefixtures("loopback_is_public")
def test_the_checked_address_is_the_one_connected_to(server, monkeypatch):
    answers, resolve = iter(["127.0.0.1", "127.0.0.2"]), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve(next(answers), *a, **k))
    assert open_url(f"http://localhost:{server.server_port}/image").frame_count == 1
    assert server.requests[0].headers["Host"] == f"localhost:{server.server_port}"


@pytest.mark.usefixtures("loopback_is_public")
def test_https_verifies_the_name_in_the_url(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(tls) as server:
        assert open_url(f"https://localhost:{server.server_port}/image").frame_count == 1
        with pytest.raises(UnusableImage, match="certificate"):
            open_url(f"https://127.0.0.1:{server.server_port}/image")


@pytest.mark.usefixtures("loopback_is_public")
def test_a_proxy_is_used_only_when_any_address_will_do(server, monkeypatch):
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        open_url(f"{server.url}/image")
        assert (len(server.requests), len(proxy.requests)) == (1, 0)
        open_url(f"{server.url}/image", allow_private_urls=True)
        assert (len(server.requests), len(proxy.requests)) == (1, 1)


def test_credentials_do_not_follow_a_redirect_elsewhere(server):
    with serving() as other:
        server.target = f"{other.url}/image"
        open_url(server.url.replace("//", "//a:b@") + "/away", allow_private_urls=True)
    assert server.requests[0].headers["Authorization"] == "Basic YTpi"
    assert "Authorization" not in other.requests[0].headers


@pytest.mark.parametrize("route", ["announced", "packed", "endless"])
def test_the_size_cap(server, route, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 1_000_000)
    with pytest.raises(LimitError):
        open_url(f"{server.url}/{route}", allow_private_urls=True)


@pytest.mark.parametrize(
    ("route", "words"),
    [("gone", "404"), ("hops?6", "more than 5"), ("cut", "transfer"), ("drip", "too long")],
)
def test_failures_name_the_cause_and_no_secret(server, route, words, monkeypatch, caplog):
    monkeypatch.setattr(limits, "FETCH_SECONDS", 0.3 if route == "drip" else 30)
    caplog.set_level(logging.INFO)
    url = server.url.replace("//", "//me:hush@") + f"/hush/{route}"
    with pytest.raises(UnusableImage, match=words) as caught:
        open_url(url, allow_private_urls=True)
    assert caught.value.cause == "unfetchable"
    assert "hush" not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize("url", ["http://", "http://127.0.0.1:port/", "http://[::1/", "http://\0"])
def test_malformed_urls(url):
    with pytest.raises(UnusableImage) as caught:
        open_url(url)
    assert caught.value.cause == "unfetchable"
