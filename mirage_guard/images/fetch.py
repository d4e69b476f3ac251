"""Download an image with caps on time, size and redirects, from public addresses only."""

import asyncio
import ipaddress
import socket
import urllib.request
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing, asynccontextmanager

import httpx2

from mirage_guard.errors import MirageGuardError
from mirage_guard.images import limits
from mirage_guard.images.unusable import UnusableImage

_HEADERS = {"User-Agent": "mirage-guard", "Accept": "image/*,*/*;q=0.8"}
_CONNECT_SECONDS = 5.0
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# `is_global` is wrong about these in some Python versions; the last is Azure's host agent.
_NOT_PUBLIC = [ipaddress.ip_network(net) for net in ("192.0.0.0/24", "168.63.129.16/32")]


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, and so is any IPv4 address it stands for."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        if ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _NOT_PUBLIC)


def fetch(url: str, *, allow_private: bool) -> bytes:
    # Only cancellation bounds a server that drips bytes, hence asyncio; the thread is there
    # because the caller may be inside an event loop, and a name lookup can't be cancelled.
    seconds = limits.FETCH_SECONDS
    pool = ThreadPoolExecutor(1, thread_name_prefix="mirage-guard-fetch")
    task = pool.submit(asyncio.run, asyncio.wait_for(_download(url, allow_private), seconds))
    pool.shutdown(wait=False)
    error = task.exception() if wait([task], seconds).done else TimeoutError()
    if error is None:
        return task.result()
    if isinstance(error, MirageGuardError):
        raise error from None
    raise _failure(_describe(error))  # Not chained: the library's messages can quote the URL.


async def _download(text: str, allow_private: bool) -> bytes:
    url = httpx2.URL(text)
    for _ in range(limits.MAX_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.host:
            raise _failure("it is not a data:, http or https URL")
        async with _get(url, allow_private) as response:
            if not response.has_redirect_location:
                return await _body(response)
            url = url.join(response.headers["Location"])
    raise _failure(f"it redirects more than {limits.MAX_REDIRECTS} times")


@asynccontextmanager
async def _get(url: httpx2.URL, allow_private: bool) -> AsyncIterator[httpx2.Response]:
    """One request, on a bare transport because a client logs every URL in full."""
    # A proxy resolves names itself, so it is used only when any address will do.
    proxy = _proxy_for(url) if allow_private else None
    hosts = [url.host] if allow_private else await _public_addresses(url)
    async with httpx2.AsyncHTTPTransport(proxy=proxy) as transport:
        for host in hosts:
            try:
                response = await transport.handle_async_request(_request(url, host))
                break
            except httpx2.ConnectError, httpx2.ConnectTimeout:
                if host == hosts[-1]:
                    raise
        async with aclosing(response):
            yield response


def _request(url: httpx2.URL, host: str) -> httpx2.Request:
    """Connect to `host` itself, so that no second lookup can give an unchecked address."""
    request = httpx2.Request(
        "GET",
        url.copy_with(host=host),
        headers={**_HEADERS, "Host": url.netloc.decode("ascii")},
        extensions={"timeout": {"connect": _CONNECT_SECONDS}},
    )
    if host != url.host:
        request.extensions["sni_hostname"] = url.raw_host.decode("ascii")
    if url.userinfo:
        return next(httpx2.BasicAuth(url.username, url.password).auth_flow(request))
    return request


async def _public_addresses(url: httpx2.URL) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(
        url.raw_host.decode("ascii"), None, type=socket.SOCK_STREAM
    )
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(map(is_public, addresses)):
        raise _failure("it leads to a private address, which needs allow_private_urls=True")
    return addresses


def _proxy_for(url: httpx2.URL) -> str | None:
    if urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


async def _body(response: httpx2.Response) -> bytes:
    if not response.is_success:
        raise _failure(f"the server answered with status {response.status_code}")
    limits.check_bytes(int(response.headers.get("Content-Length", 0)))
    body = bytearray()
    async for chunk in response.aiter_bytes():  # Decompressed, in bounded pieces.
        body += chunk
        limits.check_bytes(len(body))
    return bytes(body)


def _describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return "the server took too long"
    if isinstance(error, socket.gaierror):
        return "its host was not found"
    if isinstance(error, httpx2.ConnectError):
        is_certificate = "CERTIFICATE_VERIFY_FAILED" in str(error)
        return "its certificate is not trusted" if is_certificate else "its host can't be reached"
    if isinstance(error, httpx2.InvalidURL | ValueError | OverflowError):
        return "it is malformed"
    return f"the transfer failed ({type(error).__name__})"


def _failure(reason: str) -> UnusableImage:
    return UnusableImage(f"The image URL was not fetched: {reason}.", "unfetchable")
