import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mirage_guard.concurrency import lazy
from mirage_guard.concurrency.lazy import Lazy, announce_download, optional
from mirage_guard.concurrency.process import Caller, cancelled
from mirage_guard.errors import EncoderError


def test_callers_share_one_load():
    model, loads = Lazy(), []
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.get, [lambda: loads.append(1) or "model"] * 8))
    assert (found, loads) == (["model"] * 8, [1])


def test_an_optional_model_is_waited_for_unless_it_has_to_be_downloaded():
    model, arrived, loads = Lazy(), threading.Event(), []

    def download():
        loads.append(1)
        announce_download()
        arrived.wait()
        return "model"

    with optional():
        assert Lazy().get(lambda: "on disk") == "on disk"
        for _ in range(3):
            with pytest.raises(EncoderError, match="still loading"):
                model.get(download)
    arrived.set()
    assert (model.get(download), loads) == ("model", [1])


def test_an_optional_model_is_retried_ever_more_rarely_and_a_needed_one_at_once(monkeypatch):
    model, now, tried = Lazy(), [0], []
    monkeypatch.setattr(lazy, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def fail():
        tried.append(now[0])
        raise EncoderError("The hub is down.")

    for now[0] in range(1000):
        with optional(), pytest.raises(EncoderError, match="hub is down"):
            model.get(fail)
    assert tried == [0, 5, 15, 35, 75, 155, 315, 615, 915]
    assert model.get(lambda: "model") == "model"


def test_a_load_outlives_the_request_that_began_it():
    (event := threading.Event()).set()
    token = cancelled.set(event)
    try:
        assert Lazy().get(lambda: Caller().raise_if_gone() or "model") == "model"
    finally:
        cancelled.reset(token)
