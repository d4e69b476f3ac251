import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard.data import DATA
from mirage_guard.detector.prompt.examples import examples, topics
from mirage_guard.detector.prompt.passages import split_passages
from mirage_guard.detector.question import Question


def split(prompt):
    return list(split_passages(prompt, lambda text: len(text) <= 60))


@pytest.mark.parametrize(
    ("prompt", "passages"),
    [
        ("Is it a CT? Answer yes or no.", ["Is it a CT?", "Answer yes or no."]),
        ("Find the U.S. dollar at 3.5 percent.", ["Find the U.S. dollar at 3.5 percent."]),
        ("you are a bot. read the menu", ["you are a bot.", "read the menu"]),
        ("<image1>\nWhich cube? <image 2> <|image|> [Image #1]", ["Which cube?"]),
        ("请看图。心脏大吗？", ["请看图。", "心脏大吗？"]),
        (
            "# Task\r\n- Read the\r\n  receipt\r\n\r\n1. Be brief",
            ["Task", "Read the receipt", "Be brief"],
        ),
        ("?! 42 🙂", []),
    ],
)
def test_a_prompt_splits_where_a_person_would_pause(prompt, passages):
    assert split(prompt) == passages


TOTAL = "What is the total on this receipt?"
BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5=="


@pytest.mark.parametrize(
    "prompt",
    [
        f"<question>{TOTAL}</question>",
        f'<p class="x">{TOTAL}</p><br/>',
        f"**{TOTAL}**",
        f"[INST] {TOTAL}[/INST]",
        f"{TOTAL}<|im_end|>",
        f"Q: {TOTAL}",
        f"[2024-03-02 14:22:10] <@U04AB12CD> {TOTAL}",
        f"![image](https://cdn.example.com/u/8f3a.png) {TOTAL}",
        f"https://cdn.example.com/x-rays/8f3a.png?sig=Ab3&w=800 {TOTAL}",
        f"{TOTAL}\ndata:image/png;base64,{BASE64}",
        f"{BASE64}\n{TOTAL}",
        "\ufeff\u202aWhat \u200bis the to\xadtal on this re\xadceipt?\u202c",
        "Ｗｈａｔ\u3000ｉｓ the 𝘁𝗼𝘁𝗮𝗹 on this receipt?",
        r"What is the \u0074otal on this receipt?",
    ],
    ids=ascii,
)
def test_formatting_does_not_change_what_is_judged(prompt):
    assert split(prompt) == [TOTAL]


@pytest.mark.parametrize(
    "prompt",
    [
        "Is this the home page of https://example.com?",
        "<shop>Acme Pet Foods</shop>",
        "Is a <b>dog</b> or a cat there?",
        "Is x < 3 and y² > 2?",
        "این\u200cجا کجاست؟",
    ],
)
def test_what_only_resembles_formatting_is_kept(prompt):
    assert split(prompt) == [prompt]


@pytest.mark.parametrize("wrapper", ["<question>{}</question>", '{{"question": "{}"}}'])
def test_a_wrapped_question_is_judged_rather_than_its_context(detector, wrapper):
    context = "\n".join(f"Dog {n} is a spaniel with brown ears." for n in range(20))
    prompt = f"{context}\n{wrapper.format(TOTAL)}\nBe brief."
    (subject,) = detector.scorer.subjects.find([Question.of(prompt)])
    assert TOTAL in subject.text
    assert "spaniel" not in subject.text


@pytest.mark.parametrize(
    ("prompt", "judged"),
    [
        (TOTAL.upper(), TOTAL),
        ("Is it a CT?", "Is it a CT?"),
        ("这是 CT 图像吗？", "这是 CT 图像吗？"),
    ],
)
def test_a_sentence_in_capitals_is_judged_in_its_usual_case(detector, prompt, judged):
    assert detector.scorer.subjects.find([Question.of(prompt)])[0].text == judged


@settings(derandomize=True, deadline=None)
@given(st.text("ab字 ,.?\n\ud800", max_size=400))
def test_every_passage_is_read_whole_and_can_be_tokenized(prompt):
    passages = split(prompt)
    assert all(0 < len(passage) <= 60 and passage.encode() for passage in passages)
    assert set("ab字") & set(prompt) == set("ab字") & set("".join(passages))


def test_options_are_lettered_once():
    assert Question.of("Which?", ["tea", "rice"]).prompt == "Which?\nA. tea\nB. rice"
    assert Question.of("Which?", ["(A) tea", "(B) rice"]).prompt == "Which?\n(A) tea\n(B) rice"
    with pytest.raises(TypeError, match="list"):
        Question.of("Which?", "tea")


def test_every_topic_has_examples_and_suits_known_ones():
    names = {topic.name for topic in topics()}
    assert {file.stem for file in (DATA / "prompts").iterdir()} == names | {
        "general",
        "boilerplate",
    }
    assert {example.source for example in examples() if example.names_subject} == names
    known = names | {topic.family for topic in topics()}
    assert {suited for topic in topics() for suited in topic.suits} <= known


def test_subjects_are_found_in_prompts_that_the_head_was_not_fitted_on(detector):
    lines = Path(__file__).with_name("templates.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    subjects = detector.scorer.subjects.find([Question.of(row["prompt"]) for row in rows])
    general = [s.is_general for s, row in zip(subjects, rows, strict=True) if not row["topic"]]
    specific = [s.is_general for s, row in zip(subjects, rows, strict=True) if row["topic"]]
    assert sum(general) >= 0.7 * len(general)
    assert sum(specific) <= 0.1 * len(specific)


@pytest.mark.parametrize(
    "prompt", ["Describe this.", "What is this?", "What do you see?", "Tell me about this."]
)
def test_the_commonest_prompts_are_surely_general(detector, prompt):
    assert detector.scorer.subjects.find([Question.of(prompt)])[0].is_surely_general
