"""`refusal`, `enforce`, `record` and `judging`."""

import asyncio
import json
import pickle
import shutil

import pytest
from openai import OpenAI

from mirage_guard import Detector, GuardedVLM, MirageGuardError, guard, judging
from mirage_guard.errors import ArgumentTypeError
from mirage_guard.evaluation import evaluate, read_records
from mirage_guard.testing import FakeDetector, FakeVLM, blank_image
from tests.fake_provider import FakeProvider

QUESTION = "What is the total?"


async def coroutine(verdict):
    return ""


class Coroutine:
    async def __call__(self, verdict):
        pass


@pytest.mark.parametrize(
    "settings",
    [
        {"refusal": None},
        {"refusal": lambda: "No."},
        {"refusal": coroutine},
        {"on_verdict": "log"},
        {"enforce": "blank_image"},
        {"enforce": {"blank"}},
        {"enforce": None},
        {"enforce": {"blank_image": False}},
        {"on_verdict": Coroutine()},
        {"on_verdict": lambda verdict: (yield)},
        {"expect": 5},
        {"raise_on_refusal": "false"},
        {"model": FakeDetector()},
        {"record": True},
        {"record": __file__},
        {"self_assessment": "sometimes"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_bad_setting_fails_when_the_guard_is_made(settings):
    with pytest.raises(MirageGuardError, match=next(iter(settings))):
        GuardedVLM(FakeVLM(), **settings)


def test_the_text_false_does_not_allow_private_urls():
    with pytest.raises(ArgumentTypeError, match="allow_private_urls must be True or False"):
        Detector(allow_private_urls="false")


@pytest.mark.parametrize(
    ("make", "name"), [(GuardedVLM, "enforced"), (GuardedVLM, "require_image"), (guard, "model")]
)
def test_an_unknown_setting_is_named_beside_the_known_ones(make, name):
    message = f"^{name} is not a setting. The settings are detector, .*, record.$"
    with pytest.raises(ArgumentTypeError, match=message):
        make(OpenAI(api_key="key"), **{name: True})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"expect": "a menu"}, r"^expect is a setting: .* use judging\(expect"),
        ({"enforce": False}, "^enforce is a setting: pass it to GuardedVLM, not with a question.$"),
    ],
)
def test_a_setting_that_comes_with_a_question_says_where_it_goes(drawings, setting, message):
    with FakeProvider() as provider:
        client = OpenAI(base_url=provider.url, api_key="key")
        vlm = GuardedVLM(client, "m", detector=FakeDetector())
        with pytest.raises(ArgumentTypeError, match=message):
            vlm.ask(drawings["menu"], QUESTION, **setting)
        assert provider.requests == []


def test_a_refusal_can_be_a_function_of_the_verdict():
    vlm = GuardedVLM(FakeVLM(), refusal=lambda verdict: verdict.advice)
    assert "blank" in vlm.ask(blank_image(), QUESTION)
    assert "attach" in "".join(vlm.stream(None, QUESTION))


def test_only_the_named_reasons_are_enforced(drawings):
    vlm = GuardedVLM(FakeVLM("12"), detector=FakeDetector("unrelated"), enforce={"blank_image"})
    mismatch = vlm.ask(drawings["menu"], QUESTION)
    assert (mismatch, mismatch.verdict.released) == ("12", False)
    assert vlm.ask(blank_image(), QUESTION).refused


def test_a_failure_of_on_verdict_is_only_logged(drawings, caplog):
    vlm = GuardedVLM(FakeVLM("12"), detector=FakeDetector(), on_verdict=lambda verdict: 1 / 0)
    assert vlm.ask(drawings["menu"], QUESTION) == "12"
    assert "ZeroDivisionError" in caplog.text


def test_a_guard_pickles(drawings):
    vlm = pickle.loads(pickle.dumps(GuardedVLM(FakeVLM("12"), detector=FakeDetector())))
    assert vlm.ask(drawings["menu"], QUESTION) == "12"


def test_judging_reaches_a_stream_that_is_read_after_its_block(drawings):
    model = FakeVLM()
    vlm = GuardedVLM(model, detector=FakeDetector(unsure=True), expect="a map")

    async def main():
        with judging(question="Which dish is vegan?"):
            stream = vlm.astream(drawings["menu"], "A long template.")
        return [piece async for piece in stream]

    asyncio.run(main())
    probe, answer = (call.prompt for call in model.calls)
    assert "vegan" in probe and "template" not in probe and "a map" not in probe
    assert answer == "A long template."


def test_recorded_requests_can_be_labelled_and_evaluated(drawings, tmp_path):
    folder = tmp_path / "seen"
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), record=folder)
    for image in (drawings["menu"], drawings["menu"], blank_image(), None):
        vlm.ask(image, "¿Cuál?", options=["té", "pan"])
    file = folder / "records.jsonl"
    rows = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    assert [row["verdict"]["label"] for row in rows] == ["related"] * 2 + ["blank"] * 2
    assert len(list((folder / "images").iterdir())) == 2
    assert file.stat().st_mode & 0o077 == 0
    with pytest.raises(MirageGuardError, match="label"):
        read_records(file)

    rows[0]["label"], rows[2]["label"], rows[3]["label"] = "unrelated", "blank", "related"
    file.write_text("\n".join(map(json.dumps, rows)))
    first, second = evaluate(folder, detector=FakeDetector(), cache=False).outcomes
    assert (first.record.question, first.record.options) == ("¿Cuál?", ("té", "pan"))
    assert (first.record.label, second.verdict.label) == ("unrelated", "blank")


def test_a_failure_to_record_loses_no_answer(drawings, tmp_path, caplog):
    vlm = GuardedVLM(FakeVLM("12"), detector=FakeDetector(), record=tmp_path / "seen")
    shutil.rmtree(tmp_path / "seen")
    (tmp_path / "seen").touch()
    assert vlm.ask(drawings["menu"], QUESTION) == "12"
    assert "Recording failed" in caplog.text


def test_a_functions_annotations_may_name_what_only_a_type_checker_imports(drawings):
    def refusal(verdict: Unimported) -> str:  # noqa: F821
        return "No."

    def backend(images: Unimported, prompt: str, model: str) -> str:  # noqa: F821
        return model

    vlm = GuardedVLM(backend, detector=FakeDetector(), refusal=refusal, model="small")
    assert vlm.ask(None, QUESTION) == "No."
    assert vlm.ask(drawings["receipt"], QUESTION) == "small"
