"""Model-written prompts for the corpus's train images, of the kinds that its questions lack."""

import csv
import random
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mirage_guard import Label
from mirage_guard.evaluation.records import SITUATION, WRITTEN, Record
from training.corpus import read_jsonl
from training.swaps import CHARTS, PHOTOS, SCANS, swaps_within_domain

_HERE = Path(__file__).parent
_IMAGES_A_PROMPT = 3
_MEDICAL = SCANS | {"pathvqa", "foot_ulcers", "drive_fundus"}
_PAGES = CHARTS | {"covid_infographics", "mathvision", "scemqa", "sroie", "my_receipts"}
# Rows of by_image.tsv whose prompts may suit each other's images.
_ALIKE = ({"people", "place", "room", "thing"}, {"plant", "place", "food", "animal"})


def unasked_images(corpus: Path) -> list[Record]:
    """The train images that came with no question."""
    return [
        Record((corpus / row["image"],), "", domain=row["domain"])
        for row in read_jsonl(corpus / "images.jsonl")
        if row["split"] == "train"
    ]


def detail_records(corpus: Path, rng: random.Random) -> list[Record]:
    """Questions that tell one chart, page or scene from another, each also with such another."""
    good = []
    for file in sorted((_HERE / "details").glob("*.tsv")):
        for name, text in (line.split("\t") for line in file.read_text("utf-8").splitlines()):
            image = corpus / "images" / f"{name}.jpg"
            good.append(Record((image,), text, domain=image.parent.name, condition=WRITTEN))
    return [*good, *swaps_within_domain(good, "detail_swap", rng)]


def written_records(corpus: Path, samples: list[Record], rng: random.Random) -> list[Record]:
    """Each prompt with images that it suits, and with as many that it plainly does not."""
    pools: dict[str, list[Path]] = defaultdict(list)
    for sample in samples:
        pools[sample.domain].append(Path(str(sample.images[0])))
    with (_HERE / "by_image.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    showing: dict[str, list[Path]] = defaultdict(list)
    for row in rows:
        showing[row["shows"]].append(corpus / "images" / f"{row['image']}.jpg")

    def pair(image: Path, text: str, condition: str, clashing: set[str]) -> Iterator[Record]:
        domain = image.parent.name
        yield Record((image,), text, domain=domain, condition=condition)
        if clashing:
            other = rng.choice((pools | showing)[rng.choice(sorted(clashing))])
            yield Record((other,), text, None, Label.UNRELATED, domain, f"{condition}_swap")

    records: list[Record] = []
    for row in rows:
        image, shows = corpus / "images" / f"{row['image']}.jpg", row["shows"]
        far = {"page": _MEDICAL, "clinical": _PAGES - {"scemqa"}}.get(shows, SCANS | _PAGES)
        near = showing.keys() - {shows}.union(*(kinds for kinds in _ALIKE if shows in kinds))
        for text in (row["english"], row["other_language"]):
            records += pair(image, text, WRITTEN, far)
            records += list(pair(image, text, WRITTEN, near))[1:]
        # "Is it ripe?" assumes something. "What's the next step?" of a page or a tool does not.
        records += pair(image, row["slight"], WRITTEN, set() if shows in ("page", "thing") else far)
        records += pair(image, row["situation"], SITUATION, set())

    for kind in tomllib.loads((_HERE / "by_kind.toml").read_text("utf-8")).values():
        own = kind.get("domains", [])
        images = [image for name in own or kind["shows"] for image in (pools | showing)[name]]
        family = next((family for family in (_MEDICAL, _PAGES) if family & set(own)), PHOTOS)
        far = (_MEDICAL | _PAGES | PHOTOS) - family - {"mllm_bench", "scemqa"}
        if family is PHOTOS:
            far -= _MEDICAL - SCANS  # a photo of a wound is a photo of a person, too
        for condition, texts in ((WRITTEN, "questions"), (SITUATION, "situations")):
            for text in kind.get(texts, []):
                for image in rng.sample(images, _IMAGES_A_PROMPT):
                    records += pair(image, text, condition, far if condition == WRITTEN else set())
    return records
