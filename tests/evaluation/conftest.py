import pytest

from tests.evaluation.toy import write_cards


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder with the cards in `img`. It holds the per-user cache too."""
    monkeypatch.setattr("mirage_guard.evaluation.cache.user_cache_path", lambda _: tmp_path / "c")
    write_cards(tmp_path)
    return tmp_path
