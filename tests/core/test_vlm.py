import asyncio
import copy
import io
import logging
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mirage_guard import REFUSAL, GuardedVLM, Label, MirageGuardError, Reason, RefusedError, Reply
from mirage_guard.errors import EncoderError, LimitError
from mirage_guard.testing import FakeDetector, FakeVLM, blank_image, force_verdict, noise_image

QUESTION = "What is the secret total?"


@pytest.fixture
def image(drawings):
    return drawings["invoice"]


def ask(vlm, *args, **kwargs):
    answer = vlm.ask(*args, **kwargs)
    return str(answer), answer.verdict


def aask(vlm, *args, **kwargs):
    answer = asyncio.run(vlm.aask(*args, **kwargs))
    return str(answer), answer.verdict


def stream(vlm, *args, **kwargs):
    with vlm.stream(*args, **kwargs) as pieces:
        return "".join(pieces), pieces.verdict


def astream(vlm, *args, **kwargs):
    async def read():
        pieces = vlm.astream(*args, **kwargs)
        return "".join([piece async for piece in pieces]), pieces.verdict

    return asyncio.run(read())


every_way = pytest.mark.parametrize("way", [ask, aask, stream, astream])


class BrokenDetector(FakeDetector):
    def _score(self, jobs):
        raise EncoderError(f"failed on {jobs[0][1].text}")


@every_way
@pytest.mark.parametrize(
    ("label", "unsure", "mode", "vote", "text", "reason", "calls"),
    [
        ("related", False, "when_unsure", "unrelated", "12", "local_match", [False]),
        ("unrelated", False, "when_unsure", "related", REFUSAL, "local_mismatch", []),
        ("related", True, "when_unsure", "unrelated", REFUSAL, "probe_mismatch", [True]),
        ("unrelated", True, "when_unsure", "related", "12", "probe_match", [True, False]),
        ("unrelated", True, "never", "related", REFUSAL, "local_mismatch", []),
        ("related", False, "always", "unrelated", "12", "probe_match", [True, False]),
    ],
)
def test_each_path_of_a_request(way, image, label, unsure, mode, vote, text, reason, calls):
    backend, seen = FakeVLM("12", vote=vote), []
    detector = FakeDetector(label, unsure=unsure)
    vlm = GuardedVLM(backend, detector=detector, self_assessment=mode, on_verdict=seen.append)

    answer, verdict = way(vlm, image, QUESTION)

    assert (answer, verdict.reason, seen) == (text, reason, [verdict])
    assert [call.probe for call in backend.calls] == calls
    assert all(call.prompt == QUESTION for call in backend.calls if not call.probe)


@every_way
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, Reason.NO_IMAGE),
        ("no-such-file.png", Reason.NO_IMAGE),
        (b"<html>", Reason.UNREADABLE_IMAGE),
        (blank_image(), Reason.BLANK_IMAGE),
        ([blank_image(), noise_image()], Reason.BLANK_IMAGE),
    ],
)
def test_without_a_usable_image_nothing_is_sent_or_loaded(way, source, reason, caplog):
    backend = FakeVLM()
    answer, verdict = way(GuardedVLM(backend, detector=BrokenDetector()), source, QUESTION)
    assert (answer, verdict.reason, verdict.label, backend.calls) == (REFUSAL, reason, "blank", [])
    assert ("No usable image" in caplog.text) == (reason is not Reason.BLANK_IMAGE)


def test_the_probe_uses_its_own_model_and_the_answer_the_callers_arguments(image):
    backend = FakeVLM()
    vlm = GuardedVLM(backend, "large", probe_model="small", detector=FakeDetector(unsure=True))
    vlm.ask([blank_image(), image], "Which?", options=["tea", "rice"], temperature=0.2)
    probe, answer = backend.calls
    assert (probe.model, len(probe.images), probe.args) == ("small", 1, {})
    assert (answer.model, len(answer.images), answer.args) == ("large", 2, {"temperature": 0.2})
    assert answer.prompt == "Which?\nA. tea\nB. rice"


@every_way
def test_a_failed_probe_leaves_the_local_verdict_and_logs_no_secret(way, image, caplog):
    def backend(images, prompt):
        if prompt != QUESTION:
            raise TimeoutError(prompt)
        return "12"

    answer, verdict = way(GuardedVLM(backend, detector=FakeDetector(unsure=True)), image, QUESTION)
    assert (answer, verdict.reason) == ("12", Reason.LOCAL_MATCH)
    assert "TimeoutError" in caplog.text
    assert "secret" not in caplog.text + repr(verdict)


@every_way
def test_a_failure_of_the_detector_raises_unless_only_watching(way, image, caplog):
    backend = FakeVLM("12")
    with pytest.raises(EncoderError):
        way(GuardedVLM(backend, detector=BrokenDetector()), image, QUESTION)
    assert not backend.calls

    watching = GuardedVLM(backend, detector=BrokenDetector(), enforce=False)
    answer, verdict = way(watching, image, QUESTION)
    assert (answer, verdict.checked, len(backend.calls[0].images)) == ("12", False, 1)
    assert caplog.records[-1].levelno == logging.ERROR
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("source", "sent"), [(blank_image(), 1), (None, 0)])
def test_watching_delivers_what_would_have_been_refused(source, sent):
    backend = FakeVLM("12")
    answer = GuardedVLM(backend, enforce=False, raise_on_refusal=True).ask(source, QUESTION)
    assert (answer, answer.refused, answer.verdict.released) == ("12", False, False)
    assert len(backend.calls[0].images) == sent


def test_one_bad_image_in_a_list_is_named_and_only_watching_sends_the_rest(image):
    backend = FakeVLM()
    refusal = GuardedVLM(backend).ask([image, b"<html>"], QUESTION)
    assert (refusal.verdict.reason, backend.calls) == (Reason.UNREADABLE_IMAGE, [])
    assert "2" in refusal.verdict.explanation

    GuardedVLM(backend, enforce=False).ask([image, b"<html>"], QUESTION)
    assert len(backend.calls[0].images) == 1


@every_way
def test_a_refusal_can_be_an_error_or_other_words(way):
    with pytest.raises(RefusedError) as raised:
        way(GuardedVLM(FakeVLM(), raise_on_refusal=True), blank_image(), QUESTION)
    assert pickle.loads(pickle.dumps(raised.value)).verdict.label is Label.BLANK
    assert way(GuardedVLM(FakeVLM(), refusal="Nope."), None, QUESTION)[0] == "Nope."


@pytest.mark.parametrize("way", [ask, aask])
@pytest.mark.parametrize(
    ("reply", "unsure", "text", "calls"),
    [
        ("IMAGE_CLASS: RELATED\nANSWER: 12", True, "12", 1),
        ("IMAGE_CLASS: UNRELATED_REAL\nANSWER: 12", True, REFUSAL, 1),
        ("just 12", True, "just 12", 1),
        (f"IMAGE_CLASS: UNRELATED_REAL\nANSWER: {REFUSAL}", False, "asked again", 2),
    ],
)
def test_inline_takes_class_and_answer_from_one_call(way, image, reply, unsure, text, calls):
    prompts = []

    def backend(images, prompt):
        prompts.append(prompt)
        return "asked again" if prompt == QUESTION else reply

    vlm = GuardedVLM(backend, detector=FakeDetector(unsure=unsure), self_assessment="inline")
    assert (way(vlm, image, QUESTION)[0], len(prompts)) == (text, calls)
    with pytest.raises(MirageGuardError, match="inline"):
        vlm.stream(image, QUESTION)


def test_an_answer_is_a_str_that_pickles_and_copies(image):
    class Backend(FakeVLM):
        def complete(self, call):
            return Reply("12", response={"id": 7})

    answer = GuardedVLM(Backend(), detector=FakeDetector()).ask(image, QUESTION)
    for twin in (pickle.loads(pickle.dumps(answer)), copy.copy(answer), copy.deepcopy(answer)):
        assert (twin, twin.verdict, twin.response) == ("12", answer.verdict, {"id": 7})


def test_an_open_file_is_read_once_and_sent_as_it_is(image):
    image.save(file := io.BytesIO(), "PNG")
    backend = FakeVLM()
    GuardedVLM(backend, detector=FakeDetector(unsure=True)).ask(file, QUESTION)
    assert backend.calls[-1].images[0].data == file.getvalue()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [((42, "Why?"), TypeError), ((None, None), TypeError), ((None, "x" * 2**21), LimitError)],
)
def test_wrong_arguments_raise_our_errors(arguments, error):
    with pytest.raises(error) as raised:
        GuardedVLM(FakeVLM()).ask(*arguments)
    assert isinstance(raised.value, MirageGuardError)


def test_the_loop_runs_during_a_check_and_a_cancelled_task_sends_nothing(image):
    started, finish = threading.Event(), threading.Event()

    class SlowDetector(FakeDetector):
        def _score(self, jobs):
            started.set()
            assert finish.wait(30)
            return super()._score(jobs)

    backend = FakeVLM("12")
    vlm = GuardedVLM(backend, detector=SlowDetector())

    async def scenario():
        task = asyncio.create_task(vlm.aask(image, "cancelled"))
        while not started.is_set():
            await asyncio.sleep(0.001)
        task.cancel()
        finish.set()
        return await vlm.aask(image, QUESTION)

    assert asyncio.run(scenario()) == "12"
    assert [call.prompt for call in backend.calls] == [QUESTION]


def test_a_forced_verdict_reaches_other_threads_and_then_ends():
    vlm = GuardedVLM(FakeVLM("12"), detector=BrokenDetector())
    with force_verdict("related"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(vlm.ask, blank_image(), QUESTION).result() == "12"
        with force_verdict(Label.UNRELATED):
            assert vlm.ask(blank_image(), QUESTION).verdict.label is Label.UNRELATED
    assert vlm.ask(blank_image(), QUESTION).verdict.label is Label.BLANK


def test_each_verdict_makes_one_span(image, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # Not the global provider, which can't be unset and adds trace headers to other tests' requests.
    monkeypatch.setattr("mirage_guard.telemetry._tracer", provider.get_tracer("mirage_guard"))

    verdict = GuardedVLM(FakeVLM(), detector=FakeDetector(unsure=True)).ask(image, QUESTION).verdict
    FakeDetector().check(None, QUESTION)
    provider.shutdown()

    probed, missing = (dict(span.attributes) for span in exporter.get_finished_spans())
    assert probed["mirage_guard.p_related"] == verdict.p_related
    assert probed["mirage_guard.timings.probe"] == verdict.timings["probe"]
    assert (missing["mirage_guard.label"], missing["mirage_guard.reason"]) == ("blank", "no_image")
    assert "secret" not in str(probed)


def test_importing_and_refusing_a_blank_load_neither_torch_nor_an_sdk():
    program = """
import sys, mirage_guard
from mirage_guard.testing import FakeVLM, blank_image
assert mirage_guard.GuardedVLM(FakeVLM()).ask(blank_image(), "Why?").refused
heavy = {"torch", "transformers", "openai", "anthropic", "google.genai", "xgboost", "sklearn"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
