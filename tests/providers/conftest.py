import ssl

import pytest

from tests.fake_provider import FakeProvider


@pytest.fixture(scope="session")
def _server():
    with FakeProvider() as server:
        yield server


@pytest.fixture
def provider(_server, monkeypatch):
    # Every new client would spend 20 ms on certificates that loopback never needs.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **kwargs: None)
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *args, **kwargs: None)
    _server.reset()
    return _server
