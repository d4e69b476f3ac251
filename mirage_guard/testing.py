"""Test your application's refusal path with no torch, download or network."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np
from PIL import Image

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.detector.detector import Detector
from mirage_guard.detector.question import Question
from mirage_guard.detector.screening import Frame, image_results
from mirage_guard.gate.votes import inline_prompt, vote_line
from mirage_guard.policy import Assessment, Rule
from mirage_guard.providers.adapter import Adapter, Call
from mirage_guard.verdict import Label, Reason, Vote
from mirage_guard.vlm import KNOWN_BLANK

__all__ = ["FakeDetector", "FakeVLM", "blank_image", "force_verdict", "noise_image"]

_VOTE_DECIDES = Rule(-2.0, 0.0, 2.0, {Label.RELATED: 3.0, Label.UNRELATED: -3.0, Label.BLANK: -3.0})
_VOTE_IGNORED = replace(_VOTE_DECIDES, vote_weights=dict.fromkeys(Label, 0.0))
_INLINE = inline_prompt("").partition('""')[0]


class FakeVLM(Adapter):
    """A backend that gives `answer` to every question and `vote` to every probe.

    `vote` is a label, or any class of the probe, such as "not_needed".
    """

    needs_controls = False

    def __init__(self, answer: str = "A fake answer.", *, vote: Label | str = Label.RELATED):
        self.answer = answer
        self.vote = Label(vote) if vote in list(Label) else Vote(vote.upper())
        self.calls: list[Call] = []

    def complete(self, call: Call) -> Reply:
        self.calls.append(call)
        vote = self.vote if isinstance(self.vote, Vote) else Vote.of(Label(self.vote))
        if call.prompt.startswith(_INLINE):
            return Reply(f"{vote_line(vote)}\nANSWER: {self.answer}")
        return Reply(vote_line(vote) if call.probe else self.answer)


class FakeDetector(Detector):
    """Refuses missing and blank images as the real one does, and gives the rest `label`.

    With `unsure=True` its score is near the threshold, so the guard probes and the vote decides.
    """

    def __init__(self, label: Label | str = Label.RELATED, *, unsure: bool = False) -> None:
        super().__init__()
        self.label = Label(label)
        self.unsure = unsure

    @property
    def is_fake(self) -> bool:
        return True

    def load(self) -> Self:
        return self

    def _score(self, jobs: list[tuple[list[Frame], Question]]) -> list[Assessment]:
        if self.label is Label.BLANK:
            blank = policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0)
            return [Assessment(blank)] * len(jobs)
        score = (1.0 if self.unsure else 6.0) * (1 if self.label is Label.RELATED else -1)
        rule = _VOTE_DECIDES if self.unsure else _VOTE_IGNORED
        verdict = policy.local_verdict(score, rule)
        assessments = []
        for frames, question in jobs:
            images = image_results(frames, dict.fromkeys(frames, verdict))
            evidence = replace(verdict, features=frames[0].features, images=images)
            assessments.append(Assessment(evidence, score, rule, question.text))
        return assessments


@contextmanager
def force_verdict(label: Label | str) -> Iterator[None]:
    """Make every guard and detector in the process, on any thread, give `label`."""
    Detector.forced.append(Label(label))
    try:
        yield
    finally:
        Detector.forced.pop()


def blank_image(size: tuple[int, int] = (512, 512)) -> Image.Image:
    return _known_blank(Image.new("RGB", size))


def noise_image(size: tuple[int, int] = (512, 512), *, seed: int = 0) -> Image.Image:
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return _known_blank(Image.fromarray(pixels))


def _known_blank(image: Image.Image) -> Image.Image:
    image.info[KNOWN_BLANK] = True
    return image
