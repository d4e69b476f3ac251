"""One request from the local stages to its answer, for every interface alike."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow, lazy
from mirage_guard.concurrency.flow import Flow, Result
from mirage_guard.errors import RefusedError
from mirage_guard.gate import delivery, recording, speculation
from mirage_guard.gate.assess import Assessor
from mirage_guard.gate.controls import Controls
from mirage_guard.gate.probe import Endpoint, Probe, build_probe, send_probe
from mirage_guard.gate.request import Request, as_judged
from mirage_guard.gate.settings import Config
from mirage_guard.gate.votes import read_vote
from mirage_guard.policy import Assessment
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
        if isinstance(request, Verdict):
            verdict = request
        else:
            request = self._as_judged(request)
            assessor = Assessor(request, self.config.detector)
            local = yield from self._look(assessor.first_look)
            if self._goes_early(local, assessor.is_unfinished, endpoint):
                early = yield from flow.start(send(local.verdict, True))
            try:
                if assessor.is_unfinished:
                    local = yield from self._look(assessor.second_look)
                _, verdict = yield from self._settle(request, local, endpoint)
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

    def judge(self, request: Request, endpoint: Endpoint) -> Flow[tuple[Assessment, Verdict]]:
        """The local stages' findings and the verdict, for a request that will not be sent."""
        request = self._as_judged(request)
        local = yield from self._look(Assessor(request, self.config.detector).second_look)
        return (yield from self._settle(request, local, endpoint))

    def check_delivery(
        self, verdict: Verdict, endpoint: Endpoint, reply: Reply, text_bytes: Callable[[], int]
    ) -> Flow[Verdict]:
        if not (verdict.released and verdict.checked and reply.usage):
            return verdict
        if self.config.detector.is_fake or verdict.vote is Vote.NOT_NEEDED:
            return verdict
        started = time.perf_counter()
        if (yield from delivery.was_dropped(endpoint, reply, text_bytes())):
            verdict = verdict.timed(probe=time.perf_counter() - started)
            return policy.restate(verdict, _NOT_DELIVERED)
        return verdict

    def with_models(
        self, function: Callable[..., Result], *args: object, is_slow: bool = False
    ) -> Flow[Result]:
        """Local work that may need a model. Unless a failure is enforced, no download holds it."""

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

    def _as_judged(self, request: Request) -> Request:
        request = as_judged(request, self.config.expect)
        never_probes = self.config.self_assessment == "never"
        return replace(request, is_blank_final=True) if never_probes else request

    def _look(self, look: Callable[[], Assessment]) -> Flow[Assessment]:
        try:
            return (yield from self.with_models(look, is_slow=True))
        except Exception as error:
            return Assessment(self.failed(error))

    def _goes_early(self, first: Assessment, is_unfinished: bool, endpoint: Endpoint) -> bool:
        """Whether the request may go before its verdict, and there is anything to wait for."""
        mode = self.config.self_assessment
        if mode not in ("auto", "always") or endpoint.has_effects or self.config.detector.is_fake:
            return False
        leans_to_release = first.verdict.released and not self._drops_images(
            first.verdict, endpoint
        )
        return leans_to_release and (is_unfinished or policy.wants_probe(first, mode))

    def _settle(
        self, request: Request, local: Assessment, endpoint: Endpoint
    ) -> Flow[tuple[Assessment, Verdict]]:
        config = self.config
        if local.verdict.images and self._drops_images(local.verdict, endpoint):
            verdict = policy.restate(local.verdict, _NOT_DELIVERED)
        elif policy.wants_probe(local, config.self_assessment):
            verdict = yield from self._probe(request, local, endpoint)
        else:
            verdict = policy.decide(local, None)
        if config.record:
            try:
                yield from flow.local(recording.save, config.record, request, local, verdict)
            except Exception as error:
                log.error("Recording failed with %s.", type(error).__name__)
        return local, verdict

    def _drops_images(self, local: Verdict, endpoint: Endpoint) -> bool:
        is_real = local.label is not Label.BLANK and not self.config.detector.is_fake
        return is_real and bool(delivery.is_known_to_drop(endpoint))

    def _probe(self, request: Request, local: Assessment, endpoint: Endpoint) -> Flow[Verdict]:
        config, started = self.config, time.perf_counter()
        verdict, probe = policy.decide(local, None), None
        try:
            probe = yield from flow.local(build_probe, request, local, config.probe_model)
            if config.self_assessment == "inline" and not local.doubt:
                probe = replace(probe, is_inline=True)
            elif self._is_futile(local, endpoint, probe):
                return verdict
            reply = yield from send_probe(probe, endpoint)
            vote = read_vote(reply.text)
            if vote is None and (reply.text or reply.response is not None):
                log.warning("The probe's reply has no class, or was cut off.")
            verdict = yield from self._weigh(local, vote, endpoint, probe)
            verdict = replace(verdict, probe_usage=reply.usage)
        except Exception as error:
            is_essential = probe and probe.is_essential and config.blocks(verdict)
            if is_essential or (probe and probe.is_inline):
                raise
            log.warning("The probe failed with %s; the local verdict stands.", type(error).__name__)
        return verdict.timed(probe=time.perf_counter() - started)

    def _weigh(
        self, local: Assessment, vote: Vote | None, endpoint: Endpoint, probe: Probe
    ) -> Flow[Verdict]:
        if not (vote and self._gives_controls(endpoint) and policy.needs_control(local, vote)):
            return policy.decide(local, vote)
        try:
            passed = yield from self._controls.passes(endpoint, probe, vote)
        except Exception as error:
            log.warning("The control failed with %s.", type(error).__name__)
            passed = False
        verdict = policy.decide(local, vote if passed else None)
        vlm_class = policy.VLM_CLASS[vote.label]
        return policy.with_features(verdict, vlm_class=vlm_class, control=float(passed))

    def _gives_controls(self, endpoint: Endpoint) -> bool:
        return endpoint.needs_controls and not self.config.detector.is_fake

    def _is_futile(self, local: Assessment, endpoint: Endpoint, probe: Probe) -> bool:
        """Whether the only vote that could change the verdict is one that this model fails at."""
        releases = not policy.decide(local, None).released
        fails = self._controls.known(endpoint, probe, releases=releases) is False
        return fails and not (probe.is_essential or local.may_be_illegible)
