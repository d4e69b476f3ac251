"""One OpenTelemetry span for each verdict. It costs nothing until the host sets up an SDK."""

import time

from opentelemetry import trace

from mirage_guard.verdict import Verdict

_tracer = trace.get_tracer("mirage_guard")


def record_span(verdict: Verdict, ended: int | None = None) -> None:
    """`ended` is when the verdict was reached, in nanoseconds since the epoch; by default, now."""
    ended = ended or time.time_ns()
    started = ended - int(verdict.timings.get("total", 0.0) * 1e9)
    values = {
        "label": verdict.label.value,
        "reason": verdict.reason.value,
        "released": verdict.released,
        "p_related": verdict.p_related,
        "calibration_id": verdict.calibration_id,
        **{f"timings.{stage}": seconds for stage, seconds in verdict.timings.items()},
    }
    attributes = {
        f"mirage_guard.{key}": value for key, value in values.items() if value is not None
    }
    _tracer.start_span("mirage_guard.verdict", start_time=started, attributes=attributes).end(ended)
