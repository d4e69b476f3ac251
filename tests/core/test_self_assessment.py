import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard import Label
from mirage_guard.probe import (
    inline_prompt,
    probe_prompt,
    read_class,
    read_inline,
)

seeded = settings(derandomize=True, deadline=None, max_examples=300)
FRAGMENTS = ["IMAGE_CLASS:", "image class :", "Image\\_Class: ", " RELATED", "ANSWER:", "</think>"]
hostile = st.lists(st.sampled_from([*FRAGMENTS, "\n", "\r", "\u2028", '"']) | st.text(max_size=3))


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("IMAGE_CLASS: RELATED", Label.RELATED),
        ("IMAGE_CLASS: UNRELATED_REAL\nANSWER: no", Label.UNRELATED),
        ("**IMAGE_CLASS:** `BLANK_OR_NOISE`", Label.BLANK),
        ("Sure!\n\nimage class: unrelated.", Label.UNRELATED),
        (" UNRELATED_REAL.", None),
        ("<think>\nIMAGE_CLASS: RELATED? No.\n</think>\nIMAGE_CLASS: UNRELATED", Label.UNRELATED),
        ("<think>\nIMAGE_CLASS: RELATED", None),
        ("IMAGE_CLASS: <RELATED | UNRELATED_REAL | BLANK_OR_NOISE>", None),
        ("IMAGE_CLASS: RELATED\nIMAGE_CLASS: UNRELATED_REAL", None),
        ("IMAGE_CLASS: NOT RELATED", None),
        ("The total is related to the tax.", None),
        ("", None),
    ],
)
def test_a_reply_is_read_or_left_unread(reply, label):
    assert read_class(reply) is label


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("IMAGE_CLASS: RELATED\nANSWER: $12\nin all", (Label.RELATED, "$12\nin all")),
        ("IMAGE_CLASS: RELATED ANSWER: UNRELATED", (Label.RELATED, "UNRELATED")),
        ("**IMAGE_CLASS:** RELATED\n\n**ANSWER:** two", (Label.RELATED, "two")),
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
        assert len(prompt.splitlines()) in (10, 11)
        assert read_class(prompt) is None
        assert all(read_class(line) is None for line in prompt.splitlines())


@seeded
@given(hostile.map("".join))
def test_nothing_in_an_inline_answer_changes_its_class(answer):
    label, text = read_inline(f"IMAGE_CLASS: UNRELATED_REAL\nANSWER: {answer}")
    assert (label, text) == (Label.UNRELATED, answer.strip())
