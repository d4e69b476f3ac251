"""`explain`, and the page that it gives."""

import os
from collections.abc import Sequence
from pathlib import Path

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.features import group_of
from mirage_guard.detector.question import Question
from mirage_guard.errors import UsageError
from mirage_guard.explain import panels, render
from mirage_guard.explain.findings import Findings, investigate
from mirage_guard.explain.sheet import draw_sheet
from mirage_guard.gate.settings import Config
from mirage_guard.images import ImageInput
from mirage_guard.images.sources import as_sources
from mirage_guard.verdict import Verdict

_CONTEXT = 400
"""The characters of a long prompt that are shown on each side of its subject."""


class Explanation:
    """Shows itself in a notebook. Unlike a verdict, it holds the image and the question."""

    def __init__(self, findings: Findings, sources: Sequence[str] = ()) -> None:
        self._findings, self._sources = findings, sources

    @property
    def verdict(self) -> Verdict:
        return self._findings.verdict

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained `.html` or `.png` file."""
        file = output_file(path, self._sources)
        is_png = file.suffix.lower() == ".png"
        content = draw_sheet(self._findings) if is_png else _page(self._findings).encode()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def _repr_html_(self) -> str:
        return _page(self._findings, fragment=True)

    def __repr__(self) -> str:
        return f"Explanation({self.verdict.label}, {self.verdict.reason})"


def explain(
    image: ImageInput,
    question: str,
    *,
    options: Sequence[str] | None = None,
    expect: str | None = None,
    detector: Detector | None = None,
) -> Explanation:
    """The verdict that `Detector.check` gives, with the evidence for it."""
    render.require_extra()
    asked = Question.of(question, options, expect)
    findings = investigate(Config(detector=detector).detector, image, asked)
    paths = [os.fsdecode(s) for s in as_sources(image) if isinstance(s, str | os.PathLike)]
    return Explanation(findings, paths)


def output_file(path: str | os.PathLike[str], sources: Sequence[str]) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm", ".png"):
        raise UsageError("An explanation is saved as .html or .png.")
    # os.path, which unlike pathlib takes any string, such as a data URL.
    images = filter(os.path.isfile, map(os.path.expanduser, sources))
    if file.exists() and any(map(file.samefile, images)):
        raise UsageError(f"{file} is one of the images, which would be overwritten.")
    return file


def _page(findings: Findings, fragment: bool = False) -> str:
    verdict, breakdown, shown = findings.verdict, findings.breakdown, panels.image_panel(findings)
    prompt, subject = findings.prompt, findings.subject
    before, marked, after = prompt.partition(subject) if subject else (prompt, "", "")
    contributions = breakdown.contributions if breakdown else {}
    charts = []
    if breakdown:
        for chart in panels.CHARTS:
            with render.canvas(panels.CHART_WIDTH, chart.height) as figure:
                chart.draw(figure.add_subplot(), breakdown)
                charts.append({"title": chart.title, "url": render.svg_url(figure)})
    thumbnails = [render.jpeg_url(frame, 240) for frame in findings.frames]
    return render.html(
        "explain/explanation.html",
        fragment=fragment,
        title=panels.headline(verdict),
        verdict=verdict,
        facts=panels.facts(findings),
        before=_ending(before) if marked else render.clip(before, 2 * _CONTEXT),
        marked=marked,
        after=render.clip(after, _CONTEXT),
        subject=subject,
        image=shown and vars(shown) | {"url": render.jpeg_url(shown.image, 900)},
        charts=charts,
        frames=list(zip(thumbnails, panels.frame_captions(findings), strict=True)),
        features=sorted(
            (
                (n, group_of(n), value, contributions.get(n))
                for n, value in verdict.features.items()
            ),
            key=lambda row: -abs(row[3] or 0),
        ),
    )


def _ending(text: str) -> str:
    return text if len(text) <= _CONTEXT else f"…{text[-_CONTEXT:]}"
