"""What a score leaves out: a PDF's text, what was not looked at, and whether it can be read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from mirage_guard import policy
from mirage_guard.detector.keywords import mentions
from mirage_guard.detector.legibility import Illegibility, illegibility
from mirage_guard.detector.pages import text_overlap
from mirage_guard.detector.screening import Frame
from mirage_guard.images.pdf import PdfReader
from mirage_guard.images.video import VideoReader
from mirage_guard.policy import Assessment
from mirage_guard.verdict import Label, Reason

_ENOUGH_OVERLAP = 0.6  # Two terms of three, but not one of two.
TEXT_MATCH = "The PDF's text holds the question's terms."


def review(local: Assessment, frames: Sequence[Frame], prompt: str) -> Assessment:
    """The assessment of those frames, amended."""
    if not _is_clear_release(local):
        local = _with_text_evidence(local, frames)
    level = _illegibility(local, frames, prompt)
    may_be_refused = bool(level) or not _is_clear_release(local)
    sources = (list(group) for _, group in groupby(frames, lambda frame: frame.index))
    if gaps := [gap for own in sources if (gap := _gap(own, prompt, may_be_refused))]:
        return _as_partial(local, gaps[0])
    if level is Illegibility.UNMISTAKABLE:
        refusal = policy.verdict_for(Label.BLANK, Reason.ILLEGIBLE_IMAGE, 0.0)
        verdict = policy.restate(local.verdict, refusal)
        return Assessment(verdict, subject=local.subject, may_be_illegible=True)
    return replace(local, may_be_illegible=bool(level))


def _is_clear_release(local: Assessment) -> bool:
    return local.verdict.released and (local.rule is None or local.score >= local.rule.high)


def _with_text_evidence(local: Assessment, frames: Sequence[Frame]) -> Assessment:
    """An encoder can't read a page of small print, but the text layer can be searched."""
    overlaps = [
        text_overlap(page.text, local.subject)
        for frame in frames
        if isinstance(frame.picture.reader, PdfReader) and local.rule
        for page in frame.picture.reader.texts([frame.number])
    ]
    if local.rule is None or not overlaps:
        return local
    verdict = policy.with_features(local.verdict, text_overlap=max(overlaps))
    if max(overlaps) < _ENOUGH_OVERLAP:
        return replace(local, verdict=verdict)
    rule = local.rule
    score = max(local.score, rule.release, rule.high if math.isfinite(rule.high) else -math.inf)
    match = replace(policy.local_verdict(score, rule), explanation=TEXT_MATCH)
    return replace(local, verdict=policy.restate(verdict, match), score=score)


def _illegibility(local: Assessment, frames: Sequence[Frame], prompt: str) -> Illegibility:
    """`DOUBT` if the best-scoring image is doubtful; `UNMISTAKABLE` only if every image is."""
    scored = [
        (result.p_related or 0.0, frame)
        for result, frame in zip(local.verdict.images, frames, strict=True)
        if not frame.blankness.is_blank
    ]
    if not scored:
        return Illegibility.NONE
    # Scans and slides are soft, and one that fits its question shows enough.
    is_medical = local.verdict.features.get("p_medical", 0) > 0.6 and local.verdict.released
    subject = local.subject or prompt
    levels = {
        frame: illegibility(frame.legibility, subject, prompt, is_soft_by_nature=is_medical)
        if frame.legibility
        else Illegibility.NONE
        for _, frame in scored
    }
    top = max(p_related for p_related, _ in scored)  # With a general prompt, all tie.
    best = {frame.index for p_related, frame in scored if p_related == top}
    doubt = min(level for frame, level in levels.items() if frame.index in best)
    return max(min(doubt, Illegibility.DOUBT), min(levels.values()))


def _gap(frames: Sequence[Frame], prompt: str, may_be_refused: bool) -> str:
    """What a provider gets of one file that we did not look at, as a sentence; or nothing."""
    reader = frames[0].picture.reader
    if isinstance(reader, PdfReader):
        if frames[0].is_sample:
            pages = ", ".join(str(frame.number + 1) for frame in frames)
            return f"Of the PDF's {len(reader.positions):,} pages, these were seen: {pages}."
        if may_be_refused and not all(reader.is_drawn_in_full(f.number) for f in frames):
            return "Part of the PDF could not be drawn here."
    elif isinstance(reader, VideoReader):
        is_blank = all(frame.blankness.is_blank for frame in frames)
        if not is_blank and frames[0].is_sample:
            return f"{len(frames)} frames of the video's {reader.seconds:,.0f} seconds were seen."
        if may_be_refused and not reader.is_decoded_in_full():
            return "Part of the video is too far from a key frame to be decoded here."
        may_be_heard = mentions(prompt, "sound") or not mentions(prompt, "sight")
        if may_be_refused and may_be_heard and reader.has_sound():
            return "The question may be about the video's sound, which is not judged."
    return ""


def _as_partial(local: Assessment, gap: str) -> Assessment:
    verdict = local.verdict
    if verdict.released:
        verdict = replace(verdict, explanation=f"{verdict.explanation} {gap}")
        return replace(local, verdict=verdict, is_partial=True)
    unchecked = policy.unchecked(f"No match was found, but not everything was checked. {gap}")
    return Assessment(policy.restate(verdict, unchecked), subject=local.subject, is_partial=True)
