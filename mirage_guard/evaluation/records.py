"""The records that are measured or fitted on: labelled pairs, or samples in four conditions."""

import io
import logging
import os
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from mirage_guard.detector.question import Question
from mirage_guard.errors import MirageGuardError, UsageError
from mirage_guard.evaluation import cells
from mirage_guard.evaluation.tables import Cells, DataError, read_table, word
from mirage_guard.gate.recording import RECORDS_FILE
from mirage_guard.images import ImageSource, Picture, ProviderLimits, open_images
from mirage_guard.images.limits import MAX_IMAGE_BYTES
from mirage_guard.verdict import Label

log = logging.getLogger("mirage_guard")

IN_DOMAIN = "in_domain"
OUT_OF_DOMAIN = "out_of_domain"
GENERAL_PROMPT = "general_prompt"
WRITTEN = "written"
SITUATION = "situation"

_AS_STORED = ProviderLimits(max_bytes=MAX_IMAGE_BYTES, max_side=9000)
_COLUMNS = ("image", "question")
_DRAWS = 20


@dataclass(frozen=True)
class Record:
    """`condition` says how the pair was made, and is the label's name unless given."""

    images: tuple[ImageSource, ...]
    question: str
    options: tuple[str, ...] | None = None
    label: Label = Label.RELATED
    domain: str = ""
    condition: str = ""
    vote: Label | None = None
    answer: str | None = field(default=None, repr=False)
    lang: str | None = None
    id: str = ""
    line: int = 0
    is_expect: bool = False
    """`question` says what the image should be, as a guard's `expect` does."""

    def __post_init__(self) -> None:
        images = self.images if isinstance(self.images, list | tuple) else (self.images,)
        label = cells.label(self.label, "label")
        object.__setattr__(self, "images", tuple(images))
        object.__setattr__(
            self, "options", Question.of(self.question, self.options).options or None
        )
        object.__setattr__(self, "label", label)
        object.__setattr__(self, "condition", self.condition or label.value)
        if self.vote is not None:
            object.__setattr__(self, "vote", cells.label(self.vote, "vote"))

    @property
    def judged(self) -> Question:
        return Question.of(self.question, self.options, self.question if self.is_expect else None)

    @property
    def image_names(self) -> tuple[Hashable, ...]:
        """Equal for records that name the same images, without reading them."""
        return tuple(map(_name, self.images))


class NegativeSampler:
    """Pairs a question with another sample's images, but never with one that it was asked of.

    `identify` maps an image's name to a key that is equal for copies of that image.
    """

    def __init__(
        self,
        samples: Sequence[Record],
        rng: random.Random,
        identify: Callable[[Hashable], Hashable] = lambda name: name,
    ) -> None:
        self._samples, self._rng, self._identify = samples, rng, identify
        self._pool = lru_cache(maxsize=256)(self._find_pool)
        self._asked_of: dict[str, set[Hashable]] = defaultdict(set)
        for sample in samples:
            self._asked_of[word(sample.question)].update(map(identify, sample.image_names))

    def allows(self, question: str, shown: Record) -> bool:
        """Whether the images of `shown` may be labelled unrelated to `question`."""
        return self._asked_of[word(question)].isdisjoint(map(self._identify, shown.image_names))

    def draw(self, sample: Record, domains: Iterable[str], condition: str) -> Record | None:
        """`sample` with images from one of `domains`, or None if none are allowed."""
        domains = frozenset(domains)
        # Rejection sampling nearly always succeeds, and saves filtering the pool for each sample.
        tries = self._rng.choices(self._pool(domains), k=_DRAWS)
        other = next((other for other in tries if self.allows(sample.question, other)), None)
        if other is None and (allowed := self._pool(domains, sample.question)):
            other = self._rng.choice(allowed)
        return other and _variant(sample, other.images, Label.UNRELATED, condition)

    def _find_pool(self, domains: frozenset[str], question: str | None = None) -> list[Record]:
        pool = [sample for sample in self._samples if sample.domain in domains]
        return pool if question is None else [s for s in pool if self.allows(question, s)]


def group_by_image(records: Sequence[Record]) -> list[list[int]]:
    """The indexes of the records that name the same images, so that each image is read once."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        groups[record.image_names].append(index)
    return list(groups.values())


def read_rows(path: str | os.PathLike[str], *, needs_question: bool = True) -> list[Record]:
    """One record a row, as it stands. Labels are not read, and no image is opened."""
    file = Path(path).expanduser()
    if needs_question:
        rows = read_table(file, _COLUMNS)
    else:
        rows = [(line, {"question": ""} | row) for line, row in read_table(file, ["image"])]
    return _parse(rows, file, labelled=False)


def read_records(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    seed: int = 42,
    add_blanks: bool = True,
    allow_private_urls: bool = False,
) -> list[Record]:
    """Labelled pairs if the file has a `label` column, else its samples in the four conditions.

    Unless the file has blank records, each related one gets a black twin. Every image is read
    now, so that a bad row stops the run before it has cost anything.
    """
    file = Path(path).expanduser()
    file = file / RECORDS_FILE if file.is_dir() else file
    rows = _reviewed(read_table(file, _COLUMNS), file.name)
    labelled = any("label" in row for _, row in rows)
    if not labelled:
        _reject_misnamed_labels(rows, file.name)
    if split is not None:
        rows = _of_split(rows, split, file.name)
    records = _parse(rows, file, labelled=labelled)
    contents = _read_images(records, allow_private_urls, file.name)
    if not labelled:
        records = _with_swaps(records, contents, seed)
    if add_blanks and all(record.label is not Label.BLANK for record in records):
        records = _with_blanks(records, contents)
    return records


def four_conditions(samples: Sequence[Record], seed: int = 42) -> list[Record]:
    """Each sample with its own image, another of its domain, one from elsewhere, and a black one.

    An image is never offered as unrelated to a question that some sample asks of it.
    """
    samples = [replace(sample, label=Label.RELATED, condition="") for sample in samples]
    contents = _read_images(samples, allow_private_urls=False)
    return _with_blanks(_with_swaps(samples, contents, seed), contents)


def _reviewed(rows: list[tuple[int, Cells]], source: str) -> list[tuple[int, Cells]]:
    if kept := [(line, own) for line, row in rows if (own := cells.reviewed(row)) is not None]:
        return kept
    raise UsageError(f'No row of {source} has images and a "label": related, unrelated or blank.')


def _reject_misnamed_labels(rows: list[tuple[int, Cells]], source: str) -> None:
    """Without a `label` column, the file's mismatches would count as good pairs."""
    for line, row in rows:
        for column in sorted(row.keys() - {"question", "answer", "vote"}):
            if word(row[column]) == Label.UNRELATED.value:
                why = f'The column "{column}" seems to hold labels. Name it "label".'
                raise DataError([(line, why)], source)


def _of_split(rows: list[tuple[int, Cells]], split: str, source: str) -> list[tuple[int, Cells]]:
    if chosen := [(line, row) for line, row in rows if word(row.get("split", "")) == word(split)]:
        return chosen
    present = ", ".join(sorted({str(row["split"]) for _, row in rows if "split" in row}))
    raise UsageError(f'{source} has no split "{split}". Its splits: {present or "none"}.')


def _parse(rows: list[tuple[int, Cells]], file: Path, *, labelled: bool) -> list[Record]:
    records, problems = [], []
    folder = file.absolute().parent
    spellings: dict[str, str] = {}
    for line, row in rows:
        # "Receipts" and "receipts" are one group, under the spelling that comes first.
        for column in row.keys() & {"domain", "lang"}:
            row[column] = spellings.setdefault(f"{column} {word(row[column])}", row[column])
        try:
            records.append(Record(**cells.record_fields(row, folder, labelled=labelled), line=line))
        except MirageGuardError as error:
            problems.append((line, str(error)))
    if problems:
        raise DataError(problems, file.name)
    return records


@dataclass(frozen=True)
class _Content:
    key: bytes
    size: tuple[int, int]


_Contents = dict[Hashable, _Content]


def _name(image: ImageSource) -> Hashable:
    return image if isinstance(image, str | Path | bytes) else id(image)


def _read_images(
    records: Sequence[Record], allow_private_urls: bool, source: str = ""
) -> _Contents:
    contents: _Contents = {}
    problems = []
    for number, record in enumerate(records, start=1):
        try:
            if not record.images and record.label is not Label.BLANK:
                raise UsageError("There is no image.")
            for image in record.images:
                if _name(image) not in contents:
                    picture = open_images(image, allow_private_urls=allow_private_urls)[0]
                    contents[_name(image)] = _Content(picture.key, _size(picture))
        except MirageGuardError as error:
            problems.append((record.line or number, str(error)))
    if problems:
        raise DataError(problems, source)
    return contents


def _size(picture: Picture) -> tuple[int, int]:
    if picture.frame_count > 1:
        return picture.frame(0).size
    return Image.open(io.BytesIO(picture.export(_AS_STORED)[0].data)).size


def _with_swaps(samples: Sequence[Record], contents: _Contents, seed: int) -> list[Record]:
    sampler = NegativeSampler(samples, random.Random(seed), lambda name: contents[name].key)
    domains = frozenset(sample.domain for sample in samples)
    conditions = [IN_DOMAIN, OUT_OF_DOMAIN][: len(domains)]
    records = []
    for sample in samples:
        records.append(sample)
        for condition in conditions:
            pool = {sample.domain} if condition == IN_DOMAIN else domains - {sample.domain}
            if negative := sampler.draw(sample, pool, condition):
                records.append(negative)
    if lacking := len(samples) * (1 + len(conditions)) - len(records):
        log.warning("%d swaps can't be made: no other image is unrelated to the question.", lacking)
    return records


def _with_blanks(records: Sequence[Record], contents: _Contents) -> list[Record]:
    blanks = []
    for record in records:
        if record.label is Label.RELATED:
            images = tuple(_black(contents[name].size) for name in record.image_names)
            blanks.append(_variant(record, images, Label.BLANK, Label.BLANK.value))
    return [*records, *blanks]


def _variant(record: Record, images: tuple[Any, ...], label: Label, condition: str) -> Record:
    id = record.id and f"{record.id}:{condition}"
    return replace(
        record, images=images, label=label, condition=condition, vote=None, answer=None, id=id
    )


@lru_cache(maxsize=1024)
def _black(size: tuple[int, int]) -> bytes:
    """A one-bit PNG, of a few hundred bytes."""
    file = io.BytesIO()
    Image.new("1", size).save(file, "PNG")
    return file.getvalue()
