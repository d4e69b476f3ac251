"""One request from the local stages to its answer, for every interface alike."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow, lazy
from mirage_guard.concurrency.flow import Flow
from mirage_guard.errors import RefusedError
from mirage_guard.gate import recording, speculation
from mirage_guard.gate.assess import Assessor
from mirage_guard.gate.controls import Controls
from mirage_guard.gate.delivery import drops_images, note_count
from mirage_guard.gate.probe import Endpoint
from mirage_guard.gate.prober import Prober
from mirage_guard.gate.request import Request, as_judged
from mirage_guard.gate.settings import Config
from mirage_guard.policy import Assessment, Doubt
from mirage_guard.telemetry import record_span
from mirage_guard.verdict import Label, Reason, Verdict, Vote

log = logging.getLogger("mirage_guard")

_NOT_DELIVERED = policy.verdict_for(Label.BLANK, Reason.IMAGE_NOT_DELIVERED, None)


class Gate:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._controls = Controls()

    def serve(
        self,
        request: Request | Verdict,
        endpoint: Endpoint,
        send: Callable[[Verdict, bool], Flow[Reply]],
        text_bytes: Callable[[], int],
    ) -> Flow[tuple[Verdict, Reply | None]]:
        """Judge, `send` the request if it may go, and check delivery. No reply means a refusal.

        A `Verdict` in place of a request is one that needed no judging, and the request goes.
        `send` takes the verdict so far, and whether the request is going early.
        """
        early = reply = None

        def send_early(first: Verdict) -> Flow[None]:
            nonlocal early
            early = yield from flow.start(send(first, True))

        try:
            if isinstance(request, Verdict):
                verdict = request
            else:
                _, verdict = yield from self.judge(request, endpoint, send_early)
        except BaseException:
            speculation.discard(early)
            raise
        judged_at = time.time_ns()
        try:
            if isinstance(request, Verdict) or not self.config.blocks(verdict):
                reply = yield from flow.finish(early) if early else send(verdict, False)
            if reply and isinstance(request, Request) and request.images:
                verdict = yield from self.check_delivery(verdict, endpoint, reply, text_bytes)
                reply = None if self.config.blocks(verdict) else reply
        finally:
            speculation.discard(None if reply else early)
            self.announce(verdict, judged_at)
        if reply is None and self.config.raise_on_refusal:
            raise RefusedError(verdict)
        return verdict, reply

    def judge(
        self,
        request: Request,
        endpoint: Endpoint,
        send_early: Callable[[Verdict], Flow[None]] | None = None,
    ) -> Flow[tuple[Assessment, Verdict]]:
        """The local stages' findings, and the verdict."""
        config, request = self.config, as_judged(request, self.config.expect)
        if config.self_assessment == "never" or config.detector.is_fake:
            request = replace(request, is_blank_final=True)
        endpoint, assessor = self._as_used(endpoint), Assessor(request, config.detector)
        local = yield from self._look(assessor.first_look)
        is_unfinished = assessor.is_unfinished
        has_real_image = local.verdict.images and local.verdict.label is not Label.BLANK
        if has_real_image and endpoint.may_drop_images and (yield from drops_images(endpoint)):
            local, is_unfinished = _as_not_delivered(request, local), False
        if send_early and self._goes_early(local, is_unfinished, endpoint):
            yield from send_early(local.verdict)
        with closing(Prober(request, endpoint, config, self._controls)) as prober:
            if is_unfinished:
                yield from prober.send_early(local)
                local = yield from self._look(assessor.second_look)
            verdict = yield from prober.decide(local)
        if config.record:
            try:
                yield from flow.local(recording.save, config.record, request, local, verdict)
            except Exception as error:
                log.error("Recording failed with %s.", type(error).__name__)
        return local, verdict

    def check_delivery(
        self, verdict: Verdict, endpoint: Endpoint, reply: Reply, text_bytes: Callable[[], int]
    ) -> Flow[Verdict]:
        needed_image = verdict.released and verdict.checked and verdict.vote is not Vote.NOT_NEEDED
        if not (needed_image and reply.usage and self._as_used(endpoint).may_drop_images):
            return verdict
        started = time.perf_counter()
        is_low = note_count(endpoint.name(), reply.usage, text_bytes(), reply.text)
        if is_low and (yield from drops_images(endpoint)):
            verdict = verdict.timed(probe=time.perf_counter() - started)
            return policy.restate(verdict, _NOT_DELIVERED)
        return verdict

    def with_models[Result](
        self, function: Callable[..., Result], *args: object, is_slow: bool = False
    ) -> Flow[Result]:
        """Local work that may need a model. It waits for a download only if failures raise."""

        def run() -> Result:
            with lazy.optional(not self.config.enforces(Reason.GUARD_FAILED)):
                return function(*args)

        return flow.local(run, is_slow=is_slow)

    def failed(self, error: Exception) -> Verdict:
        """Raise a failure of the guard's own, unless it is not enforced."""
        if self.config.enforces(Reason.GUARD_FAILED):
            raise error
        # The type alone: a library's message may quote the prompt.
        why = f"The guard failed with {type(error).__name__}, so the request was not checked."
        log.error(why)
        return policy.unchecked(why, Reason.GUARD_FAILED)

    def announce(self, verdict: Verdict, judged_at: int | None = None) -> None:
        record_span(verdict, judged_at)
        try:
            if self.config.on_verdict:
                self.config.on_verdict(verdict)
        except Exception as error:
            log.error("on_verdict failed with %s.", type(error).__name__)

    def _as_used(self, endpoint: Endpoint) -> Endpoint:
        """Under a fake detector, a model gets the probe and then the request, and no other call."""
        if not self.config.detector.is_fake:
            return endpoint
        return replace(
            endpoint, needs_controls=False, has_effects=True, is_remote=False, may_drop_images=False
        )

    def _look(self, look: Callable[[], Assessment]) -> Flow[Assessment]:
        try:
            return (yield from self.with_models(look, is_slow=True))
        except Exception as error:
            return Assessment(self.failed(error))

    def _goes_early(self, first: Assessment, is_unfinished: bool, endpoint: Endpoint) -> bool:
        """Whether the request may go before its verdict, and there is anything to wait for."""
        mode = self.config.self_assessment
        may_go = mode in policy.SENDS_EARLY and first.verdict.released and not endpoint.has_effects
        return may_go and (is_unfinished or policy.wants_probe(first, mode))


def _as_not_delivered(request: Request, local: Assessment) -> Assessment:
    """A turn that may have moved on from the image is still put to the probe."""
    verdict = policy.restate(local.verdict, _NOT_DELIVERED)
    doubt = Doubt.TENTATIVE if request.is_tentative else None
    return Assessment(verdict, subject=local.subject, doubt=doubt, stand_in=local.stand_in)
