"""The second look's features: fitted read-outs of a small VLM's hidden states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mirage_guard.detector.features.feature import QUESTION_KIND, SECOND_LOOK, Feature
from mirage_guard.detector.prompt.subject import Subject
from mirage_guard.detector.vectors import Array, softmax
from mirage_guard.encoders.base import PairStates

_DECLARED = 5.0
"""The least log-odds that `expect` names a subject."""


@dataclass(frozen=True)
class Perceptron:
    """Standardised inputs, one hidden layer with ReLU, and linear outputs.

    It holds an ensemble. Every member has two outputs: a score and an attention logit.
    """

    mean: Array
    scale: Array
    hidden_weights: Array
    hidden_bias: Array
    weights: Array
    bias: Array

    def score(self, rows: Array) -> float:
        """The members' mean score, each pooling the rows by its attention."""
        # Not BLAS, whose threads would compete with the encoder's.
        hidden = np.einsum("ri,ui->ru", (rows - self.mean) / self.scale, self.hidden_weights)
        active = np.maximum(hidden + self.hidden_bias, 0)
        outputs = np.einsum("ru,ou->ro", active, self.weights) + self.bias
        members = outputs.T.reshape(-1, 2, len(rows))
        return float(np.mean([softmax(attention) @ scores for scores, attention in members]))


class ReadoutScore(NamedTuple):
    """Log-odds: two that the pair is related, and one that its text names a subject."""

    whole: float
    by_token: float
    subject: float


@dataclass(frozen=True)
class Readout:
    whole: Perceptron
    """Scores `pooled_row`. It is the better one at images of the wrong kind."""
    by_token: Perceptron
    """Scores `token_rows` and pools by attention, so one word can decide."""
    subject: Perceptron
    """Scores the text alone. It tells a task from a general prompt better than an encoder can."""

    def score(self, states: PairStates) -> ReadoutScore:
        return ReadoutScore(
            self.whole.score(pooled_row(states.seen)),
            self.by_token.score(token_rows(states)),
            self.subject.score(pooled_row(states.unseen)),
        )


def pooled_row(states: Array) -> Array:
    """The mean state of the text's tokens, then the state that follows them."""
    return np.concatenate([states[:-1].mean(axis=0, dtype=np.float32), states[-1]])[None]


def token_rows(states: PairStates) -> Array:
    """What the image changes in each token's state. Most of a state comes from the text alone."""
    return (states.seen - states.unseen)[:-1]


@dataclass(frozen=True)
class Reading:
    """What the read-out made of one frame and `subject`."""

    score: ReadoutScore
    subject: Subject


def _names_subject(reading: Reading) -> float:
    return max(reading.score.subject, _DECLARED if reading.subject.declared else -np.inf)


def _non_ascii(text: str) -> float:
    return sum(not character.isascii() for character in text) / max(len(text), 1)


SECOND_LOOK_FEATURES: list[Feature[Reading]] = [
    Feature("second_look", SECOND_LOOK, lambda r: r.score.whole),
    Feature("second_look_by_token", SECOND_LOOK, lambda r: r.score.by_token),
    Feature("second_look_subject", QUESTION_KIND, _names_subject),
    # The model reads little but English, so the fusion needs to know when to discount it.
    Feature("non_ascii", QUESTION_KIND, lambda r: _non_ascii(r.subject.text)),
    Feature("log_length", QUESTION_KIND, lambda r: np.log1p(len(r.subject.text.encode()))),
]
