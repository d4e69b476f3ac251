"""The part of a calibration that is fitted on text alone: our example sentences and captions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mirage_guard.detector.prompt.examples import FAMILIES, SUBJECTLESS, Example, examples, topics
from mirage_guard.detector.prompt.sentence_head import Basis, SentenceHead
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.vectors import Array, blend, dots, softmax
from mirage_guard.encoders.base import SentenceEmbeddings
from mirage_guard.encoders.runner import Runner

_QUICK_EXAMPLES = 1000
_PROMPTS_KEPT = 384
_SHARPNESS = 2.5


@dataclass(frozen=True)
class PromptModel:
    head: SentenceHead
    routing: Array
    """(prompts, dim): the embeddings of `ROUTING_PROMPTS`."""
    captions: Array
    """(captions, dim): descriptions of each topic's images."""
    caption_topics: Array
    """(captions, topics), one-hot."""
    suits: Array
    """(topics, topics): 1 where a prompt of the row's topic suits an image of the column's."""
    suits_family: Array
    """Like `suits`, and also 1 where the two topics are of one family."""
    prompts: Array
    """(prompts, dim): specific prompts on all topics, a baseline for an image's cosines."""

    def image_topics(self, image: Array) -> Array:
        """The zero-shot probability of each topic, from an image's embedding."""
        cosines = dots(self.captions, image)
        return blend(softmax(_SHARPNESS * cosines / (cosines.std() + 1e-9)), self.caption_topics)


def quick_prompt_model(runner: Runner) -> PromptModel:
    """Fitted on a subset of the examples, for an encoder that has no calibration."""
    chosen = examples()[:: len(examples()) // _QUICK_EXAMPLES]
    sentences = runner.embed_sentences([example.text for example in chosen])
    basis = Basis.centred_on(sentences)
    basis = replace(basis, centres=basis.points(sentences))
    return fit_prompt_model(chosen, sentences, basis, runner)


def fit_prompt_model(
    train: Sequence[Example], sentences: SentenceEmbeddings, basis: Basis, runner: Runner
) -> PromptModel:
    """`sentences` are the embeddings of `train`."""
    known = topics()
    families = _table([[topic.family == family for family in FAMILIES] for topic in known])
    suits = _table([[asked.suits_images_of(shown) for shown in known] for asked in known])
    prompts = sentences.pooled[[example.names_subject for example in train]]
    weights = basis.solve(*basis.equations(sentences, targets(train)))
    return PromptModel(
        head=SentenceHead(basis, weights, families),
        routing=runner.embed_texts(ROUTING_PROMPTS),
        captions=runner.embed_texts([caption for topic in known for caption in topic.looks]),
        caption_topics=_table([[a is b for b in known] for a in known for _ in a.looks]),
        suits=suits,
        suits_family=np.maximum(suits, families @ families.T),
        prompts=prompts[np.linspace(0, len(prompts) - 1, _PROMPTS_KEPT, dtype=int)],
    )


def targets(train: Sequence[Example]) -> Array:
    """One-hot, in the order of the head's columns.

    The last column, specificity, is always 0: example prompts fit any image of their topic.
    """
    columns = [*(topic.name for topic in topics()), *SUBJECTLESS, None]
    return _table([[example.source == column for column in columns] for example in train])


def _table(rows: list[list[bool]]) -> Array:
    return np.array(rows, dtype=np.float32)
