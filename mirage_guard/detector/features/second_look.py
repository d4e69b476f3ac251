"""The second look's features: fitted read-outs of a small VLM's hidden states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mirage_guard.detector.features.feature import QUESTION_KIND, SECOND_LOOK, Feature
from mirage_guard.detector.vectors import Array, softmax
from mirage_guard.encoders.base import PairStates


@dataclass(frozen=True)
class Perceptron:
    """Standardised inputs, one hidden layer with ReLU, and linear outputs."""

    mean: Array
    scale: Array
    hidden_weights: Array
    hidden_bias: Array
    weights: Array
    bias: Array

    def __call__(self, rows: Array) -> Array:
        # Not BLAS, whose threads would compete with the encoder's.
        hidden = np.einsum("ri,ui->ru", (rows - self.mean) / self.scale, self.hidden_weights)
        active = np.maximum(hidden + self.hidden_bias, 0)
        outputs: Array = np.einsum("ru,ou->ro", active, self.weights) + self.bias
        return outputs


class ReadoutScore(NamedTuple):
    """Two estimates of the log-odds that a pair is related."""

    whole: float
    by_token: float


@dataclass(frozen=True)
class Readout:
    """Each perceptron is an ensemble, with a score and an attention logit for every member."""

    whole: Perceptron
    """Scores `pooled_row`. It is the better one at images of the wrong kind."""
    by_token: Perceptron
    """Scores `token_rows` and pools by attention, so one word can decide."""

    def score(self, states: PairStates) -> ReadoutScore:
        whole, by_token = self.whole(pooled_row(states)), self.by_token(token_rows(states))
        return ReadoutScore(_attend(whole), _attend(by_token))


def _attend(outputs: Array) -> float:
    members = outputs.T.reshape(-1, 2, len(outputs))
    return float(np.mean([softmax(attention) @ scores for scores, attention in members]))


def pooled_row(states: PairStates) -> Array:
    """The mean state of the text's tokens, then the state that follows them."""
    return np.concatenate([states.seen[:-1].mean(axis=0, dtype=np.float32), states.seen[-1]])[None]


def token_rows(states: PairStates) -> Array:
    """What the image changes in each token's state. Most of a state comes from the text alone."""
    return (states.seen - states.unseen)[:-1]


@dataclass(frozen=True)
class Reading:
    """What the read-out made of one frame and `text`."""

    score: ReadoutScore
    text: str


def _non_ascii(text: str) -> float:
    return sum(not character.isascii() for character in text) / max(len(text), 1)


SECOND_LOOK_FEATURES: list[Feature[Reading]] = [
    Feature("second_look", SECOND_LOOK, lambda r: r.score.whole),
    Feature("second_look_by_token", SECOND_LOOK, lambda r: r.score.by_token),
    # The model reads little but English, so the fusion needs to know when to discount it.
    Feature("non_ascii", QUESTION_KIND, lambda r: _non_ascii(r.text)),
    Feature("log_length", QUESTION_KIND, lambda r: np.log1p(len(r.text.encode()))),
]
