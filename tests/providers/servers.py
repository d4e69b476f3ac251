"""Run someone else's server on loopback for the length of a test."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2


@contextmanager
def serving(command, health_path, folder, environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 300
        while not _is_up(url + health_path):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield url
    finally:
        server.kill()
        server.wait()


def _is_up(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).is_success
    return False
