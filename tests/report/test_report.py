import json
import re

import pytest

from mirage_guard.cli import main
from mirage_guard.errors import ArgumentTypeError, EncoderError, UsageError
from mirage_guard.evaluation import Record
from mirage_guard.evaluation.report import Backend, write_report
from mirage_guard.studies.catalogue import ALWAYS
from mirage_guard.testing import FakeVLM, blank_image

MARKUP = "<script>$x^$</script>胸"
QUESTIONS = {
    "invoice": "What is the total amount on this invoice?",
    "menu": "Which dessert on this menu is cheapest?",
    "code_screenshot": "What does this Python function return?",
    "ticket": "Which seat is this ticket for?",
    "receipt": "Describe this image.",
}


@pytest.fixture(scope="module")
def records(drawings):
    made = [Record(blank_image(), f"Mislabelled {MARKUP}")]
    for number, (topic, question) in enumerate(QUESTIONS.items()):
        image, domain = drawings[topic], MARKUP if number % 2 else "paper"
        asked = f"Is the {['heart', 'liver', 'spleen', 'kidney', 'aorta'][number]} enlarged?"
        made.append(Record(image, question, domain=domain, vote="related"))
        made.append(Record(image, asked, None, "unrelated", domain, MARKUP, "unrelated"))
    return made


def test_a_report_from_end_to_end(records, detector, tiny_open_clip, tmp_path):
    vlm = FakeVLM(vote="unrelated")
    report = write_report(
        records,
        tmp_path / "new",
        studies=["similarity", "leave-vlm-out"],
        encoders=[str(tiny_open_clip)],
        backend=vlm,
        model="fake",
        detector=detector,
        cache=tmp_path / "cache",
    )
    assert sorted(file.name for file in report.page.parent.iterdir()) == [
        "report.html",
        "report.json",
    ]
    assert json.loads(report.page.with_suffix(".json").read_text()) == report.data
    studies = report.data["studies"]
    assert list(studies) == [*ALWAYS, "leave-vlm-out", "encoders", "similarity"]
    assert all(study["blocks"] and not study["left_out"] for study in studies.values())

    local, live, recorded = studies["baselines"]["blocks"]
    assert (live["title"], recorded["title"]) == ("With fake", "With the recorded votes")
    assert live["rows"][0]["accuracy"] == report.data["evaluation"]["overall"]["accuracy"]
    # The general prompt has the paper's features too, and was probed for its baselines.
    assert local["rows"][1]["AUROC"]["count"] == 11
    assert len(vlm.calls) == 11  # Ten pairs, and the blank whose text asks nothing of it.
    assert len(studies["encoders"]["blocks"][0]["rows"]) == 2
    assert studies["similarity"]["blocks"][0]["series"]["RSA"][-1] == [12, pytest.approx(1)]

    page = report.page.read_text(encoding="utf-8")
    assert "<script" not in page
    assert "Mislabelled &lt;script&gt;$x^$&lt;/script&gt;胸" in page
    assert set(re.findall(r'src="(.*?);', page)) == {"data:image/svg+xml", "data:image/jpeg"}


def test_what_the_records_cannot_support_is_said(detector, tmp_path):
    report = write_report(
        [Record(blank_image(), "Total?", label="blank")],
        tmp_path,
        studies=["ablation", "classifiers", "leave-domain-out", "encoders", "similarity"],
        detector=detector,
        cache=False,
    )
    assert "Left out. Fitting needs 5 related" in report.page.read_text(encoding="utf-8")
    assert report.data["studies"]["baselines"]["blocks"][0]["rows"][0]["accuracy"]["value"] == 1


async def asynchronous(images, prompt):
    raise AssertionError("Nothing should be sent.")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"studies": ["ablasion"]}, UsageError, "Studies: ablation,"),
        ({"studies": "answers"}, UsageError, "needs a backend"),
        ({"studies": ["mirages"], "backend": asynchronous}, UsageError, "async"),
        ({"compare": [FakeVLM()]}, ArgumentTypeError, Backend.__name__),
    ],
)
def test_a_bad_request_fails_before_any_work(arguments, error, message, tmp_path):
    with pytest.raises(error, match=message):
        write_report("absent.jsonl", tmp_path / "new", **arguments)
    assert not (tmp_path / "new").exists()


def test_an_encoder_that_cannot_be_loaded_fails_before_any_work(tmp_path):
    with pytest.raises(EncoderError):
        write_report("absent.jsonl", tmp_path, encoders=[str(tmp_path)])


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_only_a_report_is_replaced(name, detector, tmp_path):
    blank = [Record(blank_image(), "Total?", label="blank")]
    for _ in range(2):
        write_report(blank, tmp_path, detector=detector, cache=False)
    (tmp_path / name).write_text("precious")
    with pytest.raises(UsageError, match="some other file"):
        write_report("absent.jsonl", tmp_path)
    with pytest.raises(UsageError, match="Can't write a report"):
        write_report("absent.jsonl", tmp_path / name)
    assert (tmp_path / name).read_text() == "precious"


def test_the_command_writes_a_report(detector, drawings, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drawings["invoice"].save("a.png")
    (tmp_path / "a.csv").write_text(f"image,question,label\na.png,{QUESTIONS['invoice']},related\n")

    def run(*more):
        with pytest.raises(SystemExit) as caught:
            main(["evaluate", "a.csv", "--cache", "c", "--json", "--study", "ablation", *more])
        return caught.value.code, *capsys.readouterr()

    status, _, err = run()
    assert status == 2 and "add --report DIR" in err
    status, out, _ = run("--report", "out")
    written = json.loads((tmp_path / "out" / "report.json").read_text())
    assert status == 0 and json.loads(out) == written["evaluation"]
    assert "ablation" in written["studies"]
