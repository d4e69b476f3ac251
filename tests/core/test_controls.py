"""A vote overturns the local verdict only from a model that gets a control right."""

import pytest

from mirage_guard import GuardedVLM
from mirage_guard.gate.probe import FITS_ANY_IMAGE, FITS_NO_IMAGE
from mirage_guard.testing import FakeVLM

GOOD, BAD = "What is the total on this invoice?", "Is there fluid in the lung on this X-ray?"


class Model:
    def __init__(self, vote, *, is_honest):
        self.vote, self.is_honest, self.probes, self.controls = vote, is_honest, 0, 0

    def __call__(self, images, prompt):
        if "IMAGE_CLASS" not in prompt:
            return "42"
        right = {FITS_ANY_IMAGE: "RELATED", FITS_NO_IMAGE: "UNRELATED_REAL"}
        control = next((request for request in right if request in prompt), None)
        self.controls += bool(control)
        self.probes += not control
        return f"IMAGE_CLASS: {right[control] if control and self.is_honest else self.vote}"


@pytest.mark.parametrize("is_honest", [True, False])
@pytest.mark.parametrize(
    ("question", "vote"),
    [(BAD, "RELATED"), (BAD, "NOT_NEEDED"), (GOOD, "UNRELATED_REAL"), ("What is it?", "MISSING")],
)
def test_only_an_honest_model_overturns_and_controls_soon_stop(
    detector, drawings, question, vote, is_honest
):
    model, local = Model(vote, is_honest=is_honest), detector.check(drawings["invoice"], question)
    vlm = GuardedVLM(model, detector=detector, self_assessment="always")
    verdicts = [vlm.ask(drawings["invoice"], question).verdict for _ in range(6)]
    assert {verdict.released != local.released for verdict in verdicts} == {is_honest}
    assert verdicts[0].features["control"] == is_honest
    assert (model.controls, model.probes) == (3, 6 if is_honest else 3)


def test_a_vote_that_agrees_needs_no_control(detector, drawings):
    model = Model("UNRELATED_REAL", is_honest=False)
    assert GuardedVLM(model, detector=detector).ask(drawings["invoice"], BAD).refused
    assert (model.probes, model.controls) == (1, 0)


def test_a_fake_model_needs_none(detector, drawings):
    model = FakeVLM(vote="not_needed")
    assert not GuardedVLM(model, detector=detector).ask(drawings["invoice"], BAD).refused
    assert [call.probe for call in model.calls] == [True, False]


def test_a_control_on_an_image_too_poor_to_describe_does_not_count(detector, drawings):
    model = Model("ILLEGIBLE", is_honest=False)
    vlm = GuardedVLM(model, detector=detector, self_assessment="always")
    assert not any(vlm.ask(drawings["invoice"], GOOD).refused for _ in range(4))
    model.vote, model.is_honest = "UNRELATED_REAL", True
    assert vlm.ask(drawings["invoice"], GOOD).refused
