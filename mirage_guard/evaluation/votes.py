"""Stage 4 over many records: a live backend's votes, cached, or recorded ones."""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from mirage_guard.dropin import unguarded
from mirage_guard.errors import MirageGuardError, UsageError
from mirage_guard.evaluation.cache import DiskCache
from mirage_guard.evaluation.identity import Wait, identify
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record
from mirage_guard.evaluation.run import assess_all
from mirage_guard.gate import Gate, Probe
from mirage_guard.images import ImageFile
from mirage_guard.probe import read_class
from mirage_guard.providers.adapter import Call, Reply
from mirage_guard.providers.registry import adapter_for
from mirage_guard.testing import FakeDetector
from mirage_guard.verdict import Label, Usage

log = logging.getLogger("mirage_guard")

CacheChoice = DiskCache | str | os.PathLike[str] | bool | None
"""A cache or its folder. None and True are the per-user cache, and False is none."""

_MAX_FAILURES_IN_A_ROW = 10
_MAX_FAILED_SHARE = 0.05


def cache_for(choice: CacheChoice) -> DiskCache | None:
    if choice is None or isinstance(choice, bool):
        return None if choice is False else DiskCache()
    return choice if isinstance(choice, DiskCache) else DiskCache(os.fspath(choice))


def as_reply(vote: Label | None, usage: Usage | None = None) -> Reply:
    return Reply(f"IMAGE_CLASS: {vote.name}" if vote else "", usage=usage)


def collect_votes(
    records: Sequence[Record],
    backend: object,
    *,
    model: str | None = None,
    cache: CacheChoice = None,
    progress: Progress | None = None,
) -> list[Record]:
    """The records with this backend's votes; None where blank, or if no class could be read."""
    voted = [replace(record, vote=None) for record in records]
    asked = [position for position, r in enumerate(records) if r.label is not Label.BLANK]
    # The gate writes the probes. Behind this detector, it does so for every image with content.
    gate = Gate(detector=FakeDetector(), self_assessment="always")
    with live_voter(backend, model, cache_for(cache)) as voter:
        for number, case in assess_all(gate, [records[p] for p in asked], "Probing", progress):
            if case.probe:
                vote = read_class(voter.send(case.probe).text)
                voted[asked[number]] = replace(voted[asked[number]], vote=vote)
    if voter.failed:
        log.warning("%d of %d probes failed; run again to retry them.", voter.failed, voter.sent)
    return voted


class Voter:
    """Sends probes. A rare failure gives an empty reply; a backend that keeps failing raises."""

    def __init__(self, backend: object, model: str | None, cache: DiskCache | None, wait: Wait):
        client = unguarded(backend)
        self._adapter = adapter_for(client)
        self._model, self._cache, self._wait = model, cache, wait
        self._namespace = f"vote {identify(client, model, wait)}" if cache else ""
        self._error: Exception | None = None
        self._in_a_row = 0
        self.sent = self.failed = 0

    def send(self, probe: Probe) -> Reply:
        images = tuple(image for image in probe.images if isinstance(image, ImageFile))
        call = Call(images, probe.prompt, self._model, True, self._adapter.probe_args({}))
        self.sent += 1
        try:
            heard = json.loads(self._cached(call))
        except MirageGuardError:
            raise
        except Exception as error:
            self._error = error
            self.failed += 1
            self._in_a_row += 1
            if self._in_a_row >= _MAX_FAILURES_IN_A_ROW:
                raise
            return as_reply(None)
        self._in_a_row = 0
        vote, usage = heard["vote"], heard["usage"]
        return as_reply(vote and Label(vote), usage and Usage(**usage))

    def raise_if_unreliable(self) -> None:
        if self._error and self.failed > _MAX_FAILED_SHARE * self.sent:
            raise self._error

    def _cached(self, call: Call) -> bytes:
        if self._cache is None:
            return self._ask(call)
        hashes = (hashlib.sha256(image.data).hexdigest() for image in call.images)
        key = " ".join((*hashes, call.prompt))
        return self._cache.fill(self._namespace, {key: call}, lambda _: [self._ask(call)])[key]

    def _ask(self, call: Call) -> bytes:
        """The class alone is kept: a reply's text may repeat the question."""
        try:
            self._adapter.check_sync()
        except UsageError:
            reply = self._wait(self._adapter.acomplete(call))
        else:
            reply = self._adapter.complete(call)
        usage = reply.usage and asdict(reply.usage)
        return json.dumps({"vote": read_class(reply.text), "usage": usage}).encode()


@contextmanager
def live_voter(backend: object, model: str | None, cache: DiskCache | None) -> Iterator[Voter]:
    # One loop for an async client's connections, on a thread because a notebook has its own.
    runner = asyncio.Runner()

    async def awaited(result: Awaitable[Any]) -> Any:
        return await result

    with ThreadPoolExecutor(1, "mirage_guard") as thread:
        try:
            voter = Voter(
                backend, model, cache, lambda job: thread.submit(runner.run, awaited(job)).result()
            )
            yield voter
            voter.raise_if_unreliable()
        finally:
            thread.submit(runner.close)
