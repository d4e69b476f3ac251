"""A small accuracy gate on drawn images that no calibration was fitted on.

The bounds leave room for the differences between float32 and bfloat16, and between CPUs.
"""

import pytest

from training.drawn import draw_samples

CLASHING = [
    "Is there a fracture in the distal radius?",
    "What breed is the dog on the lawn?",
    "Which lobe of the brain holds the tumour?",
    "How many cushions are on the sofa?",
]


@pytest.fixture(scope="module")
def verdicts(detector):
    """Each drawing with its own questions, and with questions about other kinds of image."""
    good, bad = [], []
    for drawing in draw_samples(12, seed=99):
        good += detector.check_many((drawing.image, q) for q in drawing.questions[:3])
        bad += detector.check_many((drawing.image, q) for q in CLASHING)
    return good, bad


def test_few_good_pairs_are_refused_and_few_mismatches_missed(verdicts):
    good, bad = verdicts
    assert (len(good), len(bad)) == (36, 48)
    assert sum(not verdict.released for verdict in good) <= 2
    assert sum(verdict.released for verdict in bad) <= 2


def test_good_pairs_rank_above_mismatches(verdicts):
    good, bad = verdicts
    wins = [one.p_related > other.p_related for one in good for other in bad]
    assert sum(wins) / len(wins) >= 0.99
