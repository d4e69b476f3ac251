import pytest

from tests.fake_provider import FakeProvider


@pytest.fixture(scope="session")
def _server():
    with FakeProvider() as server:
        yield server


@pytest.fixture
def provider(_server):
    _server.reset()
    return _server
