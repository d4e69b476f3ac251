"""Whether a model's vote may overturn the local verdict: only if it gets a control right."""

import logging
from collections.abc import Hashable

from cachetools import TTLCache

from mirage_guard.concurrency.flow import Flow
from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.gate.probe import Endpoint, Probe, control_for, send_probe
from mirage_guard.gate.votes import read_vote
from mirage_guard.verdict import Vote

log = logging.getLogger("mirage_guard")

_ENOUGH = 3
_SECONDS_KEPT = 3600


class Controls:
    """Counts each model's passes and failures, apart for votes to release and votes to refuse."""

    def __init__(self) -> None:
        self._counts: TTLCache[Hashable, tuple[int, int]] = TTLCache(1024, _SECONDS_KEPT)
        self._lock = ProcessLock()

    def known(self, endpoint: Endpoint, probe: Probe, *, releases: bool) -> bool | None:
        """Whether the model passes, or None until its record is clear."""
        with self._lock:
            passed, failed = self._counts.get((endpoint.name(probe), releases), (0, 0))
        if failed >= max(_ENOUGH, passed):
            return False
        return True if passed >= max(_ENOUGH, 9 * failed) else None

    def passes(self, endpoint: Endpoint, probe: Probe, *, releases: bool) -> Flow[bool]:
        """Whether its vote to release, or else to refuse, is to be believed."""
        if (known := self.known(endpoint, probe, releases=releases)) is not None:
            return known
        try:
            reply = yield from send_probe(control_for(probe, releases=releases), endpoint)
        except Exception as error:
            log.warning("The control failed with %s.", type(error).__name__)
            return False
        answer = read_vote(reply.text)
        is_right = answer is not None and answer.releases != releases
        # ILLEGIBLE may be true of the image, so it tells nothing of the model.
        if answer is not Vote.ILLEGIBLE:
            key = endpoint.name(probe), releases
            with self._lock:
                passed, failed = self._counts.get(key, (0, 0))
                self._counts[key] = passed + is_right, failed + (not is_right)
        return is_right

    def __reduce__(self) -> tuple[type[Controls], tuple[()]]:
        return Controls, ()  # A lock can't be pickled, and a guard can.
