"""A process forks while another thread is within a guarded call."""

import multiprocessing
import os
from contextlib import ExitStack

import pytest

from mirage_guard import guard
from mirage_guard.gate import delivery, probe
from mirage_guard.providers import carrier, held
from tests.providers.clients import INVOICE, QUESTION, make_client
from tests.providers.test_speculation import Unsure
from tests.providers.wire import CHAT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_child_waits_for_no_lock_of_the_parent(provider):
    client = guard(make_client("openai", provider.url), detector=Unsure())
    interceptor, turn = client.request.__self__.interceptor, CHAT.user(INVOICE, QUESTION)
    child = multiprocessing.get_context("fork").Process(target=CHAT.create, args=(client, turn))
    with ExitStack() as locks:
        for owner in (delivery, probe, carrier, held, interceptor, interceptor.gate._controls):
            locks.enter_context(owner._lock)
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
