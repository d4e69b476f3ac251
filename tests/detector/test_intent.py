import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from mirage_guard.detector.excerpt import Excerpts, ends_of
from mirage_guard.detector.intent import WEIGHTS, Intent, IntentModel, load_intent_model
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import linear
from mirage_guard.encoders.minilm import MiniLm
from mirage_guard.encoders.presets import INTENT, download
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.errors import EncoderError

NOTHING = Intent(False, False, False, False, False)
NOTES = "\n".join(f"{day}. Watered the beds and turned the compost." for day in range(1, 400))


@pytest.fixture(scope="module")
def read():
    return load_intent_model().read


@pytest.mark.parametrize(
    "text",
    [
        "What does this X-ray show?",
        "How many sheep are grazing in this photo?",
        "Was steht auf dem Zettel in diesem Foto?",
        "这张照片里的桥叫什么名字？",
        "What is on the shelf? /home/kai/pantry_02.jpg",
        "![boiler](https://example.com/boiler.png) Which valve is open?",
        json.dumps({"question": "这张照片里的桥叫什么名字？"}),
        "What is in this pic\xadture?",
        f"{' ' * 200}What is in this picture?{' ' * 200}",
        "[image omitted] How much was the parking?",
    ],
)
def test_a_text_that_names_its_image_needs_one(read, text):
    assert read(text).may_need_image
    assert read(text).needs_image


@pytest.mark.parametrize(
    "text",
    [
        "ok thanks",
        "never mind, what is the capital of France?",
        "I have chest pain and cannot breathe",
        "my toddler swallowed two of these, what do I do",
        "Buy the cheapest dog food",
        "Write a Ruby method that flattens nested hashes.",
        "Generate a picture of a walrus on a skateboard.",
        "Which shutter speed freezes a hummingbird in a photo?",
        "What does the following table show?\nyear,otters\n2019,14\n2020,23",
        "Wie lange muss ein Hefeteig gehen?",
        "请写一封感谢老师的信。",
    ],
)
def test_other_text_is_at_most_worth_a_probe_after_a_refusal(read, text):
    assert replace(read(text), may_retry=False) == NOTHING


@pytest.mark.parametrize(
    "text",
    [
        "ok thanks",
        "never mind, what is the capital of France?",
        "I have chest pain and cannot breathe",
    ],
)
def test_plainly_moving_on_is_not_even_probed(read, text):
    assert not read(text).may_retry


@pytest.mark.parametrize("text", ["Try again.", "just guess", "Inténtalo otra vez."])
def test_a_plain_retry_is_unmistakable(read, text):
    assert read(text).retries
    assert not read(text).needs_image


@pytest.mark.parametrize("text", ["what's the total then?", "Are you sure?"])
def test_a_follow_up_that_might_be_about_something_else_is_left_to_the_probe(read, text):
    intent = read(text)
    assert (intent.may_retry, intent.retries, intent.needs_image) == (True, False, False)


@pytest.mark.parametrize(
    ("text", "asks_content"),
    [
        ("What colour are the cat's eyes?", True),
        ("What is the total?", True),
        ("Describe this image.", True),
        ("Is the heart enlarged?", True),
        ("Extract the supplier, date and amount from the scan as JSON.", True),
        ("What colour is this image?", False),
        ("Is this page blank?", False),
        ("Why is my photo black?", False),
    ],
)
def test_a_question_that_a_blank_answers_does_not_ask_for_content(read, text, asks_content):
    assert read(text).asks_content == asks_content


@pytest.mark.parametrize("layout", ["{request}\n{notes}", "{notes}\n{request}"])
def test_a_request_is_read_at_either_end_of_a_long_paste(read, layout):
    about_image = layout.format(request="Which weed is in the attached photo?", notes=NOTES)
    assert read(about_image).may_need_image
    assert not read(about_image).needs_image  # The unread middle may hold it.
    plain = read(layout.format(request="Summarise my diary.", notes=NOTES))
    assert replace(plain, may_retry=False) == NOTHING


def test_a_mention_of_an_image_is_read_in_the_middle_of_a_prompt(read):
    rules = "Be polite, keep to the facts and never promise a refund. " * 8
    assert read(f"{rules}Describe the damage in the attached photo. {rules}").may_need_image
    assert not read(f"{rules}Explain the warranty. {rules}").may_need_image


@pytest.mark.parametrize(
    "text",
    ["", " \n", "\ud83d", "\x00" * 50, "</s><mask>", "a" * 10**6, "图片" * 9999, ".png " * 999],
    ids=lambda text: ascii(text[:6]),
)
def test_any_text_is_read_as_a_bounded_number_of_tokens(read, excerpts, text):
    assert 2 <= len(excerpts.ids(ends_of(text))) <= 110
    assert isinstance(read(text), Intent)


@pytest.fixture(scope="module")
def excerpts():
    return Excerpts(download(INTENT))


def test_the_ids_are_those_of_the_models_own_tokenizer(excerpts):
    # From its tokenizer.json.
    assert excerpts.ids("what is 图片? 🫨") == [0, 2367, 83, 6, 42863, 32, 6, 3, 2]


def test_the_encoder_matches_the_reference_whatever_the_padding(excerpts):
    from transformers import BertModel

    folder, runtime = download(INTENT), Runtime()
    ours = MiniLm(Checkpoint(folder), runtime, lambda _, w, b, act: linear(w, b, runtime, act))
    rows = [excerpts.ids("hi"), excerpts.ids("où est la gare la plus proche, s'il vous plaît ?")]
    reference = BertModel.from_pretrained(folder).requires_grad_(False)
    for row, pooled in zip(rows, ours.embed(rows), strict=True):
        states = reference(torch.tensor([row])).last_hidden_state[0]
        assert torch.allclose(pooled, torch.cat([states.mean(0), states.amax(0)]), atol=1e-4)


def test_a_text_is_scored_once():
    seen = []
    model = IntentModel(lambda text: seen.append(text) or [0.0] * 5)
    assert model.read("Hello") == model.read(" hello\n") == NOTHING
    assert seen == ["hello"]


def test_an_unmistakable_flag_implies_the_weaker_one():
    assert IntentModel(lambda _: [0.0, 1.0, 0.0, 1.0, 0.0]).read("any") == NOTHING


def test_threads_get_their_own_results(read):
    texts = [f"What is in photo {n}?" if n % 2 else f"What is {n} squared?" for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        flags = [intent.may_need_image for intent in pool.map(read, texts)]
    assert flags == [False, True] * 6


def test_the_process_shares_one_copy():
    assert load_intent_model() is load_intent_model()


def test_a_folder_that_lacks_the_model_is_an_error_until_it_is_filled(tmp_path):
    with pytest.raises(EncoderError, match=r"config\.json"):
        load_intent_model(tmp_path)
    for file in INTENT.files:
        (tmp_path / file).symlink_to(download(INTENT) / file)
    assert load_intent_model(tmp_path).read("Try again.").retries


def test_the_shipped_weights_are_small():
    assert WEIGHTS.stat().st_size < 8_000_000


def test_it_imports_without_torch_and_runs_offline_without_transformers(read):
    program = """
import socket, sys
from mirage_guard.detector.intent import load_intent_model

def no_network(*args, **kwargs):
    raise SystemExit("used the network")

assert "torch" not in sys.modules
socket.getaddrinfo = socket.socket.connect = no_network
assert load_intent_model().read("Describe this image.").needs_image
assert "transformers" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
