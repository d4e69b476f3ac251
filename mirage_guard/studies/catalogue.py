"""Which studies there are, and what each needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mirage_guard.errors import UsageError, require
from mirage_guard.studies import baselines, encoders, fusions, replies, signals
from mirage_guard.studies.blocks import Block
from mirage_guard.studies.data import StudyData


@dataclass(frozen=True)
class Study:
    title: str
    run: Callable[[StudyData], Iterable[Block]]
    modules: tuple[str, ...] = ()
    is_live: bool = False


ALWAYS = {
    "baselines": Study("Beside the paper's detectors", baselines.baselines),
    "trade-off": Study("Wrong refusals against mirages", baselines.trade_off),
    "domains": Study("AUROC by domain", baselines.domains),
    "alignment": Study("Alignment by condition", signals.alignment),
    "importance": Study("Feature importance", signals.importance),
    "mistakes": Study("The worst mistakes", signals.mistakes),
}
ON_REQUEST = {
    "ablation": Study("Feature build-up", fusions.ablation),
    "classifiers": Study("Five classifiers", fusions.classifiers, ("lightgbm",)),
    "leave-domain-out": Study("Leave one domain out", fusions.leave_domain_out),
    "leave-vlm-out": Study("Leave one VLM out", fusions.leave_vlm_out),
    "encoders": Study("Encoders", encoders.encoders),
    "similarity": Study("CKA and RSA by layer", encoders.similarity),
    "mirages": Study("Mirages without the guard", replies.mirages, is_live=True),
    "answers": Study(
        "Answer quality", replies.answers, ("sacrebleu", "rouge_score", "bert_score"), is_live=True
    ),
}


def choose(names: Iterable[str], *, has_backend: bool, has_encoders: bool) -> dict[str, Study]:
    """The studies to run, checked before any costs anything."""
    asked = {names} if isinstance(names, str) else set(names)
    if has_encoders:
        asked.add("encoders")
    if unknown := asked - {*ALWAYS, *ON_REQUEST}:
        raise UsageError(f'There is no study "{min(unknown)}". Studies: {", ".join(ON_REQUEST)}.')
    chosen = ALWAYS | {name: study for name, study in ON_REQUEST.items() if name in asked}
    for name, study in chosen.items():
        if study.is_live and not has_backend:
            raise UsageError(f'The study "{name}" asks for answers, so it needs a backend.')
        for module in study.modules:
            require(module, "report")
    return chosen
