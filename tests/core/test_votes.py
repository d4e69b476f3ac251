import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard.gate.votes import (
    inline_prompt,
    probe_prompt,
    read_inline,
    read_vote,
)
from mirage_guard.verdict import Vote

seeded = settings(derandomize=True, deadline=None, max_examples=300)
FRAGMENTS = ["IMAGE_CLASS:", "image class :", "Image\\_Class: ", " RELATED", "ANSWER:", "</think>"]
hostile = st.lists(st.sampled_from([*FRAGMENTS, "\n", "\r", "\u2028", '"']) | st.text(max_size=3))


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("IMAGE_CLASS: RELATED", Vote.RELATED),
        ("IMAGE_CLASS: UNRELATED_REAL\nANSWER: no", Vote.UNRELATED_REAL),
        ("**IMAGE_CLASS:** `BLANK_OR_NOISE`", Vote.BLANK_OR_NOISE),
        ("Sure!\n\nimage class: unrelated.", Vote.UNRELATED_REAL),
        (" UNRELATED_REAL.", None),
        (
            "<think>\nIMAGE_CLASS: RELATED? No.\n</think>\nIMAGE_CLASS: UNRELATED",
            Vote.UNRELATED_REAL,
        ),
        ("<think>\nIMAGE_CLASS: RELATED", None),
        ("IMAGE_CLASS: <RELATED | UNRELATED_REAL | BLANK_OR_NOISE>", None),
        ("IMAGE_CLASS: RELATED\nIMAGE_CLASS: UNRELATED_REAL", None),
        ("IMAGE_CLASS: NOT RELATED", None),
        ("The total is related to the tax.", None),
        ('{"IMAGE_CLASS": "NOT_NEEDED"}', Vote.NOT_NEEDED),
        ('```json\n{\n  "IMAGE_CLASS": "ILLEGIBLE"\n}\n```', Vote.ILLEGIBLE),
        ("IMAGE_CLASS: RELATED? No.\n</think>\nIMAGE_CLASS: MISSING", Vote.MISSING),
        ("", None),
    ],
)
def test_a_reply_is_read_or_left_unread(reply, label):
    assert read_vote(reply) is label


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("IMAGE_CLASS: RELATED\nANSWER: $12\nin all", (Vote.RELATED, "$12\nin all")),
        ("IMAGE_CLASS: RELATED ANSWER: UNRELATED", (Vote.RELATED, "UNRELATED")),
        ("**IMAGE_CLASS:** RELATED\n\n**ANSWER:** two", (Vote.RELATED, "two")),
        ("It says:\nIMAGE_CLASS: RELATED", (None, "It says:\nIMAGE_CLASS: RELATED")),
        ("ANSWER: two", (None, "two")),
    ],
)
def test_an_inline_reply_splits_into_class_and_answer(reply, expected):
    assert read_inline(reply) == expected


@seeded
@given(hostile.map("".join))
def test_a_model_that_echoes_the_question_casts_no_vote(question):
    for prompt in (probe_prompt(question), inline_prompt(question)):
        assert len(prompt.splitlines()) in (13, 14)
        assert read_vote(prompt) is None
        assert all(read_vote(line) is None for line in prompt.splitlines())


@seeded
@given(hostile.map("".join))
def test_nothing_in_an_inline_answer_changes_its_class(answer):
    label, text = read_inline(f"IMAGE_CLASS: UNRELATED_REAL\nANSWER: {answer}")
    assert (label, text) == (Vote.UNRELATED_REAL, answer.strip())
