"""`python -m benchmarks.legibility CORPUS`: ruined, readable and ordinary test images."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.held_out_ruins import EARLIER, LATER
from benchmarks.ruins import MILD, VALIDATION, Ruin, compressed
from mirage_guard import Detector, GuardedVLM
from mirage_guard.detector.legibility import (
    Illegibility,
    confirm_damage,
    illegibility,
    measure_legibility,
)
from mirage_guard.detector.question import Question
from mirage_guard.images import open_images
from mirage_guard.testing import FakeVLM
from training.corpus import read_jsonl

_RECEIPTS, _PAGES = ("sroie", "my_receipts"), "mmlongbench_doc"
_TOTAL, _DESCRIBE = "What is the total on this receipt?", "Describe this image."
# The vizwiz photos that most of Chiu et al.'s annotators could not recognise.
_UNRECOGNISABLE = (6, 7, 13, 14, 38, 223, 634, 684, 735, 838, 907, 1255, 1267, 1273)

type Case = tuple[Path, str]


def read_cases(corpus: Path) -> dict[str, list[Case]]:
    """Each test image once, with its first question, by domain."""
    cases: dict[str, dict[Path, str]] = defaultdict(dict)
    for name in ("samples.jsonl", "images.jsonl"):
        for row in read_jsonl(corpus / name):
            if row["split"] != "test":
                continue
            domain = row["domain"]
            question = row.get("question", _TOTAL if domain in _RECEIPTS else _DESCRIBE)
            if domain == "vizwiz" and int(row["id"][-4:]) in _UNRECOGNISABLE:
                domain = "unrecognisable"
            for image in row.get("images") or [row["image"]]:
                cases[domain].setdefault(corpus / image, question)
    return {domain: list(found.items()) for domain, found in cases.items()}


def level(image: Path | Image.Image, question: str) -> Illegibility:
    (picture,) = open_images(image)
    measured = confirm_damage(measure_legibility(picture.frame(0)), picture, 0)
    return illegibility(measured, question, question)


def ordinary(cases: dict[str, list[Case]], detector: Detector) -> None:
    def is_doubted(path: Path, question: str) -> bool:
        return detector.assess([(detector.read(path), Question(question))])[0].may_be_illegible

    total: Counter[str] = Counter()
    for domain, own in cases.items():
        # The score can only lift a doubt, so the rest need no encoding.
        flagged = [case for case in own if level(*case)]
        counts = Counter(images=len(own), doubted=sum(is_doubted(*case) for case in flagged))
        counts["unmistakable"] = sum(level(*case) is Illegibility.UNMISTAKABLE for case in flagged)
        print(f"{domain:20}{dict(counts)}")
        total.update(counts if domain != "unrecognisable" else {})
    print(f"{'all but the last':20}{dict(total)}\n")


def degraded(
    changes: dict[str, Ruin], documents: list[Case], vote: str, detector: Detector
) -> None:
    """The backend is honest by construction: its `vote` says whether the image was ruined."""
    vlm = GuardedVLM(FakeVLM(vote=vote), detector=detector)
    total: Counter[str] = Counter()
    for name, change in changes.items():
        rng = np.random.default_rng(0)
        counts: Counter[str] = Counter()
        for path, question in documents:
            image = compressed(change(Image.open(path).convert("RGB"), rng), 88)
            found, verdict = level(image, question), vlm.ask(image, question).verdict
            counts.update(
                images=1,
                doubted=int(bool(found)),
                refused=int(not verdict.released),
                refused_with_no_probe=int(not detector.check(image, question).released),
                unmistakable=int(found is Illegibility.UNMISTAKABLE),
                doubted_if_general=int(bool(level(image, _DESCRIBE))),
            )
        print(f"{name:20}{dict(counts)}", flush=True)
        total.update(counts)
    print(f"{'all':20}{dict(total)}\n")


def main(corpus: Path) -> None:
    cases = read_cases(corpus)
    cases["unrecognisable"] = cases.pop("unrecognisable")  # So that it is printed last.
    detector = Detector("fast")
    ordinary(cases, detector)
    documents = [case for domain in (*_RECEIPTS, _PAGES) for case in cases[domain]]
    degraded(LATER, documents, "illegible", detector)
    degraded(MILD, documents[::3], "related", detector)
    degraded(EARLIER, documents, "illegible", detector)
    degraded(VALIDATION, documents[::3], "illegible", detector)


if __name__ == "__main__":
    typer.run(main)
