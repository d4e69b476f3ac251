"""Stage 4 of one request: its probe, any control, and the verdict that they give."""

import logging
import time
from contextlib import suppress
from dataclasses import replace

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow, Pending
from mirage_guard.gate import delivery, speculation
from mirage_guard.gate.controls import Controls
from mirage_guard.gate.probe import Endpoint, Probe, build_probe, control_for, send_probe
from mirage_guard.gate.request import Request
from mirage_guard.gate.settings import Config
from mirage_guard.gate.votes import read_vote
from mirage_guard.policy import Assessment
from mirage_guard.verdict import Verdict

log = logging.getLogger("mirage_guard")


class Prober:
    """Sending early changes when a call is made, and never the verdict. Close it when done."""

    def __init__(
        self, request: Request, endpoint: Endpoint, config: Config, controls: Controls
    ) -> None:
        self.request, self.endpoint = request, endpoint
        self.config, self.controls = config, controls
        self._started: dict[Probe, Pending[Reply]] = {}
        self._started_controls: dict[Probe, Pending[bool]] = {}

    def send_early(self, first: Assessment) -> Flow[None]:
        """Start the probe beside the second look. It is used if that calls for the same one."""
        if self.endpoint.is_remote and policy.expects_probe(first, self.config.self_assessment):
            with suppress(Exception):  # `decide` builds the probe again, and reports a failure.
                probe = yield from self._build(first)
                if not self._is_futile(first, probe):
                    yield from self._start(first, probe)

    def decide(self, local: Assessment) -> Flow[Verdict]:
        verdict, probe, started = policy.decide(local, None), None, time.perf_counter()
        if not policy.wants_probe(local, self.config.self_assessment):
            return verdict
        try:
            probe = yield from self._build(local)
            if not probe.is_inline and self._is_futile(local, probe):
                return verdict
            verdict = yield from self._ask(local, probe)
        except Exception as error:
            is_essential = probe and probe.is_essential and self.config.blocks(verdict)
            if is_essential or (probe and probe.is_inline):
                raise
            log.warning("The probe failed with %s; the local verdict stands.", type(error).__name__)
        return verdict.timed(probe=time.perf_counter() - started)

    def close(self) -> None:
        for pending in self._started.values():
            speculation.discard(pending)
        for passes in self._started_controls.values():
            passes.cancel()

    def _build(self, local: Assessment) -> Flow[Probe]:
        probe = yield from flow.local(build_probe, self.request, local, self.config.probe_model)
        return replace(probe, is_inline=self.config.self_assessment == "inline" and not local.doubt)

    def _start(self, local: Assessment, probe: Probe) -> Flow[None]:
        """Start the probe, and the control that its vote is likely to need."""
        if probe not in self._started:
            self._started[probe] = yield from flow.start(send_probe(probe, self.endpoint))
        control = control_for(probe, releases=True)
        if self._expects_control(local) and control not in self._started_controls:
            passes = self.controls.passes(self.endpoint, probe, releases=True)
            self._started_controls[control] = yield from flow.start(passes)

    def _expects_control(self, local: Assessment) -> bool:
        endpoint = self.endpoint
        return endpoint.is_remote and endpoint.needs_controls and policy.expects_control(local)

    def _passes(self, probe: Probe, *, releases: bool) -> Flow[bool]:
        if pending := self._started_controls.get(control_for(probe, releases=releases)):
            return flow.finish(pending)
        return self.controls.passes(self.endpoint, probe, releases=releases)

    def _ask(self, local: Assessment, probe: Probe) -> Flow[Verdict]:
        endpoint = self.endpoint
        if self._expects_control(local):
            yield from self._start(local, probe)
            # Wait even if the vote turns out to need no control, so that the result is counted.
            yield from self._passes(probe, releases=True)
        pending = self._started.get(probe)
        reply = yield from flow.finish(pending) if pending else send_probe(probe, endpoint)
        if endpoint.is_remote and probe.images:
            delivery.note_count(endpoint.name(probe), reply.usage, delivery.bytes_in(probe.prompt))
        vote = read_vote(reply.text)
        if vote is None and (reply.text or reply.response is not None):
            log.warning("The probe's reply has no class, or was cut off.")
        if vote and endpoint.needs_controls and policy.needs_control(local, vote):
            passed = yield from self._passes(probe, releases=vote.releases)
            features = {"vlm_class": policy.VLM_CLASS[vote.label], "control": float(passed)}
            verdict = policy.decide(local, vote if passed else None)
            verdict = policy.with_features(verdict, **features)
        else:
            verdict = policy.decide(local, vote)
        return replace(verdict, probe_usage=reply.usage)

    def _is_futile(self, local: Assessment, probe: Probe) -> bool:
        """Whether the only vote that could change the verdict is one that this model fails at."""
        releases = not policy.decide(local, None).released
        fails = self.controls.known(self.endpoint, probe, releases=releases) is False
        return fails and not (probe.is_essential or local.may_be_illegible)
