"""Stage 4 over many records: a live backend's votes, cached, or recorded ones."""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.detector.detector import Detector
from mirage_guard.detector.screening import image_results
from mirage_guard.errors import MirageGuardError, UsageError
from mirage_guard.evaluation.cache import DiskCache
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record
from mirage_guard.evaluation.run import for_each_request
from mirage_guard.gate.probe import Endpoint, Probe, build_probe, send_probe
from mirage_guard.gate.request import Request
from mirage_guard.gate.votes import read_vote, vote_line
from mirage_guard.images import ImageFile
from mirage_guard.policy import Assessment
from mirage_guard.providers.adapter import Adapter
from mirage_guard.providers.registry import adapter_for
from mirage_guard.verdict import Label, Usage, Vote

log = logging.getLogger("mirage_guard")

type Wait = Callable[[Awaitable[Any]], Any]
type CacheChoice = DiskCache | str | os.PathLike[str] | bool | None
"""A cache or its folder. None and True are the per-user cache, and False is none."""

_MAX_FAILURES_IN_A_ROW = 10
_MAX_FAILED_SHARE = 0.05


def cache_for(choice: CacheChoice) -> DiskCache | None:
    if choice is None or isinstance(choice, bool):
        return None if choice is False else DiskCache()
    return choice if isinstance(choice, DiskCache) else DiskCache(os.fspath(choice))


def identify(adapter: Adapter, model: str | None, wait: Wait) -> str:
    """A hash that tells backends apart, so that none is given another's cached replies."""
    facts = type(adapter).__name__, model, adapter.identity(model, wait)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def request_key(files: Iterable[ImageFile], prompt: str) -> str:
    return " ".join((*(hashlib.sha256(file.data).hexdigest() for file in files), prompt))


def recorded(vote: Label | None) -> Endpoint:
    """Stands in for the model that gave this vote."""
    return _endpoint(lambda probe: Reply(vote_line(Vote.of(vote))), needs_controls=False)


def _endpoint(ask: Callable[[Probe], Reply], *, needs_controls: bool) -> Endpoint:
    def send(probe: Probe) -> Flow[Reply]:
        return flow.local(ask, probe)

    return Endpoint("", None, send, needs_controls)


def collect_votes(
    records: Sequence[Record],
    backend: object,
    *,
    model: str | None = None,
    cache: CacheChoice = None,
    progress: Progress | None = None,
) -> list[Record]:
    """The records with this backend's votes; None where blank, or if no class could be read."""
    detector, unscored = Detector(), policy.unchecked("")

    def vote_on(record: Record, request: Request) -> Record:
        is_blank = record.label is Label.BLANK
        frames = [] if is_blank else detector.frames(request.images, request.question)
        if all(frame.blankness.is_blank for frame in frames):
            return replace(record, vote=None)
        verdict = replace(unscored, images=image_results(frames, dict.fromkeys(frames, unscored)))
        vote = read_vote(voter.send(build_probe(request, Assessment(verdict), None)).text)
        voter.raise_if_down()
        return replace(record, vote=vote.label if vote else None)

    with live_voter(backend, model, cache_for(cache)) as voter:
        voted = for_each_request(vote_on, records, detector, "Probing", progress)
    if voter.failed:
        log.warning("%d of %d probes failed; run again to retry them.", voter.failed, voter.sent)
    return voted


class Voter:
    """Sends probes, and caches their votes. A failure is counted, and gives an empty reply."""

    def __init__(self, backend: object, model: str | None, cache: DiskCache | None, wait: Wait):
        adapter, self._cache = adapter_for(backend), cache
        self._namespace = f"vote 2 {identify(adapter, model, wait)}" if cache else ""
        self._run: Callable[[Flow[Reply]], Reply] = flow.run
        self._backend = adapter.endpoint(adapter.complete, model, {})
        try:
            adapter.check_sync()
        except UsageError:
            self._run = lambda steps: wait(flow.arun(steps))
            self._backend = adapter.endpoint(adapter.acomplete, model, {})
        self.endpoint = _endpoint(self.send, needs_controls=adapter.needs_controls)
        self._error: Exception | None = None
        self._in_a_row = 0
        self.sent = self.failed = 0

    def send(self, probe: Probe) -> Reply:
        self.sent += 1
        try:
            saved = json.loads(self._cached(probe))
        except Exception as error:
            self._error = error
            self.failed += 1
            self._in_a_row += 1
            return Reply("")
        self._in_a_row = 0
        return Reply(vote_line(saved["vote"]), usage=saved["usage"] and Usage(**saved["usage"]))

    def raise_if_down(self) -> None:
        is_ours = isinstance(self._error, MirageGuardError)  # Such as a model that must be named.
        if self._error and (is_ours or self._in_a_row >= _MAX_FAILURES_IN_A_ROW):
            raise self._error

    def raise_if_unreliable(self) -> None:
        if self._error and self.failed > _MAX_FAILED_SHARE * self.sent:
            raise self._error

    def _cached(self, probe: Probe) -> bytes:
        if self._cache is None:
            return self._ask(probe)
        key = request_key(probe.files, probe.prompt)
        return self._cache.fill(self._namespace, {key: probe}, lambda _: [self._ask(probe)])[key]

    def _ask(self, probe: Probe) -> bytes:
        """The vote alone is kept: a reply's text may repeat the question."""
        reply = self._run(send_probe(probe, self._backend))
        usage = reply.usage and asdict(reply.usage)
        return json.dumps({"vote": read_vote(reply.text), "usage": usage}).encode()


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
