import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from PIL import Image

from mirage_guard import REFUSAL
from mirage_guard.cli.backends import client_for
from mirage_guard.encoders import presets
from mirage_guard.fitting.calibrate import CalibrationReport
from tests.evaluation.toy import ColourDetector, row, write, write_samples

pytestmark = pytest.mark.usefixtures("toy_detector")


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "mirage_guard", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "evaluate" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "openai", "anthropic", "sklearn", "scipy"}


@pytest.mark.parametrize(
    ("args", "status", "start"),
    [
        (["img/red.png", "Is it red?"], 0, "released (local_match, p_related 1.00)"),
        (["img/red.png", "img/blue.png", "Is it teal?"], 1, "refused (local_mismatch"),
        (["gone.png", "Is it red?"], 1, "refused (no_image"),
    ],
)
def test_check(cli, args, status, start):
    run = cli("check", *args)
    assert (run.status, run.out[: len(start)], run.err) == (status, start, "")
    assert json.loads(cli("check", *args, "--json").out)["released"] == (status == 0)


@pytest.mark.parametrize(
    "question", [[], ["What is in a.png"], ["是1.5倍吗"], ["Total in EUR/USD"]]
)
def test_with_expect_every_image_is_checked_and_a_question_is_optional(cli, folder, question):
    (folder / "img/blue.png").rename("my scan")
    run = cli("check", "img/red.png", "my scan", *question, "--expect", "a card", "--json")
    assert [image["index"] for image in json.loads(run.out)["images"]] == [0, 1]


@pytest.mark.parametrize(
    "name", ["my scan.png", "WhatsApp Image at 9.41 (1).JPG", "img/page 2", "my clip.ts"]
)
def test_with_expect_a_missing_last_file_is_not_taken_for_the_question(cli, name):
    runs = [cli("check", "img/red.png", last, "--expect", "a card") for last in (name, "gone.png")]
    assert runs[0] == runs[1]
    assert "Image 2 of 2: The image file does not exist" in runs[0].out


@pytest.mark.parametrize(
    "text",
    [
        "image\nimg/red.png\n",
        "id;image\n7;img/red.png\n",
        "image,question\nimg/red.png,\n",
        '{"image": "img/red.png"}',
    ],
)
def test_with_expect_a_file_needs_no_questions(cli, folder, text):
    (folder / "a.txt").write_text(text)
    run = cli("check", "a.txt", "--expect", "a card", "--json")
    assert [image["index"] for image in json.loads(run.out)["images"]] == [0]
    assert '"question"' in cli("check", "a.txt").err


def test_a_recorded_expect_is_checked_as_one(cli, folder, monkeypatch):
    expected, check = [], ColourDetector.check

    def spy(self, *pair, **settings):
        expected.append(settings["expect"])
        return check(self, *pair, **settings)

    monkeypatch.setattr(ColourDetector, "check", spy)
    rows = "image,question,judged_as\nimg/red.png,a card,expect\nimg/red.png,Is it red?,\n"
    (folder / "a.csv").write_text(rows)
    cli("check", "a.csv")
    assert expected == ["a card", None]


def test_version(cli):
    run = cli("--version")
    assert (run.status, run.out) == (0, f"{version('mirage-guard')}\n")


def test_check_over_a_file_exits_with_its_worst_row(cli, folder):
    rows = [row("red", id="a", label="cat"), row("red", "blue"), row("pink")]
    for count in (1, 2, 3):
        run = cli("check", write(folder / "a.jsonl", rows[:count]), "--json")
        assert run.status == count - 1
    first, second, third = map(json.loads, run.out.splitlines())
    assert (first["id"], first["released"], second["released"]) == ("a", True, False)
    assert third == {"line": 3, "id": None, "error": "The image file does not exist."}
    assert run.err.endswith("Checking: 3/3\n1 released, 1 refused, 1 in error.\n")


@pytest.mark.parametrize("backend", ["openai", "anthropic", "google"])
def test_ask(cli, provider, backend):
    run = cli("ask", "img/red.png", "Is it red?", "--backend", backend, "--option", "yes")
    assert (run.status, run.out) == (0, "The total is 42.\n")
    assert rb"Is it red?\nA. yes" in provider.questions[0].raw
    run = cli("ask", "img/blue.png", "Is it red?", "--backend", backend)
    assert (run.status, run.out, len(provider.questions)) == (1, f"{REFUSAL}\n", 1)
    assert "local_mismatch" in run.err


def test_a_local_server_needs_no_key(cli, provider, monkeypatch):
    for name in provider.environment:
        monkeypatch.delenv(name)
    run = cli("ask", "img/red.png", "red?", "--base-url", f"{provider.url}/v1", "--json")
    assert json.loads(run.out)["answer"] == provider.answer


@pytest.mark.parametrize("backend", ["openai", "anthropic", "google"])
def test_another_server_gets_its_own_key_and_never_the_providers(
    cli, provider, monkeypatch, backend
):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "fake-key")
    url = f"{provider.url}/v1" if backend == "openai" else provider.url
    args = "ask", "img/red.png", "red?", "--backend", backend, "--base-url", url
    assert cli(*args).status == 0
    monkeypatch.setenv("MIRAGE_GUARD_API_KEY", "its-own")
    assert cli(*args).status == 0
    assert "fake-key" not in str(provider.requests)
    assert "its-own" in str(provider.requests[-1].headers)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://eu.api.openai.com/v1", "fake-key"),
        ("http://api.openai.com/v1", "none"),
        ("https://api.openai.com.example.com/v1", "none"),
    ],
)
def test_the_providers_key_is_kept_for_its_own_hosts(provider, url, key):
    assert client_for(None, None, url, None).api_key == key


def test_a_closed_pipe_is_not_taken_for_a_refusal(folder):
    Image.new("RGB", (64, 64)).save(folder / "black.png")
    rows = write(folder / "a.jsonl", [{"image": "black.png", "question": "Why?"}])
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "mirage_guard", "check", rows]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "Checking: 0/1\n")


def test_download_puts_each_model_where_the_detector_looks(cli, folder, monkeypatch):
    filled = {}
    monkeypatch.setattr(presets, "repair", lambda preset, to: filled.setdefault(preset, to))
    assert cli("download", "--to", folder).out == f"{folder}\n"
    assert filled == {
        presets.DEFAULT: folder,
        presets.INTENT: folder / "intent",
        presets.SECOND_LOOK: folder / "second_look",
    }
    assert list(filled)[-1] == presets.DEFAULT


def test_an_answer_is_printed_as_text(cli, provider):
    provider.answer = "[bold]a[/nope] :cat: \x1b[2J\x9b\r"
    run = cli("ask", "img/red.png", "red?", "--backend", "openai")
    assert run.out == "[bold]a[/nope] :cat: \\x1b[2J\\x9b\\r\n"


def test_evaluate_prints_tables_with_names_as_text(cli, folder):
    rows = [row("red", domain="[/x]"), row("blue", domain="\x1b[2J")]
    run = cli("evaluate", write(folder / "a.jsonl", rows))
    lines = [" ".join(line.split()) for line in run.out.splitlines()]
    assert lines[0] == "6 records, local stages only"
    assert "wrong refusals 0.0% 0.0-65.8% 2" in lines
    assert "probe rate" not in run.out
    assert {"[/x]", "\\x1b[2J"} <= {line.partition(" ")[0] for line in lines}


def test_evaluate_live_prints_only_json_to_stdout(cli, folder, provider):
    args = "--backend", "openai", "--self-assessment", "always", "--json", "--no-blanks"
    run = cli("evaluate", write_samples(folder), *args, "--cache", "kept")
    result = json.loads(run.out)
    assert (result["mode"], result["records"], len(provider.probes)) == ("live", 12, 12)
    assert run.err.endswith("Checking: 12/12\n")
    assert (folder / "kept/cache.sqlite").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["check", "img/red.png"], "then a question"),
        (["check", "img/red.png", "img/blue.png"], "then a question"),
        (["check", "img/red.png", "gone.png"], "then a question"),
        (["check", "Is it red?", "img/red.png"], "then a question"),
        (["check", "img/red.png", "Is", "it", "red?"], "in quotes"),
        (["check", "gone.csv"], "gone.csv can't be read"),
        (["evaluate", "img"], "records.jsonl can't be read"),
        (["evaluate", "img/red.png"], "not UTF-8 text"),
        (["evaluate", "samples.jsonl", "--model", "m"], "--model needs a --backend"),
        (["ask", "img/red.png", "red?"], "Name a --backend"),
        (["ask", "img/red.png", "red?", "--backend", "transformers"], "takes a --model"),
        (["ask", "img/red.png", "red?", "--backend", "openai"], "AuthenticationError"),
    ],
)
def test_an_error_is_one_line(cli, folder, provider, args, message):
    write_samples(folder)
    provider.script = [401]
    run = cli(*args)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert message in run.err


def test_a_foreign_error_is_printed_without_secrets(cli, provider, monkeypatch):
    def fail(*_):
        raise OSError("Bad key fake-key\nat https://me:pw@host/a?sig=abc today")

    monkeypatch.setattr("mirage_guard.cli.options.detector_from", fail)
    run = cli("check", "img/red.png", "red?")
    assert run.err == "Error: OSError: Bad key *** at https://host/a today\n"


def test_calibrate_passes_its_options_on_and_shows_the_report(cli, monkeypatch):
    def fit(data, out, **settings):
        assert (data.name, settings["split"], settings["encoder"]) == ("a.csv", "train", "paper")
        held_out, shipped = {"wrong_refusals": 0.02, "auroc": 0.9}, {"wrong_refusals": 0.1}
        return CalibrationReport(
            out, "id", "adapted", held_out, shipped, {"related": 2}, ("Thin.",)
        )

    monkeypatch.setattr("mirage_guard.fitting.calibrate.calibrate", fit)
    args = "calibrate", "a.csv", "--out", "mine", "--split", "train", "--encoder", "paper"
    run = cli(*args)
    assert "wrong refusals 2.0% 10.0% AUROC 0.900 -" in " ".join(run.out.split())
    assert (run.status, run.err) == (0, "Warning: Thin.\n")
    assert json.loads(cli(*args, "--json").out)["path"] == "mine"
