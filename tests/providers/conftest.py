import ssl

import pytest

from mirage_guard import guard
from mirage_guard.testing import FakeDetector
from tests.fake_provider import FakeProvider
from tests.providers.clients import make_client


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


@pytest.fixture
def guarded(provider):
    def guarded(api, is_async=False, detector=None, **settings):
        client = make_client(api.kind, provider.url, is_async)
        return guard(client, detector=detector or FakeDetector(), **settings)

    return guarded
