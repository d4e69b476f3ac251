"""The stated limits. Each is checked before the work that it bounds."""

from mirage_guard.errors import LimitError

MAX_IMAGE_BYTES = 100_000_000
MAX_PIXELS = 200_000_000
MAX_SIDE = 1_000_000  # Pillow spends a pointer on every row, however narrow.
MAX_ANIMATION_PIXELS = 2_000_000_000  # Reaching a frame means decoding all before it.
MAX_IMAGES = 256
MAX_PROMPT_BYTES = 1_000_000
MAX_REDIRECTS = 5
FETCH_SECONDS = 30.0


def check_bytes(count: int) -> None:
    if count > MAX_IMAGE_BYTES:
        raise LimitError(f"The image is larger than the limit of {MAX_IMAGE_BYTES / 1e6:g} MB.")


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise LimitError(
            f"The image is {width} x {height} pixels; the limit is "
            f"{MAX_PIXELS / 1e6:g} megapixels, and {MAX_SIDE:,} pixels a side."
        )


def check_animation(width: int, height: int, frames: int) -> None:
    if width * height * frames > MAX_ANIMATION_PIXELS:
        raise LimitError(
            f"The animation has {frames} frames of {width} x {height} pixels; "
            f"the limit is {MAX_ANIMATION_PIXELS / 1e6:,g} megapixels in all."
        )


def check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise LimitError(f"There are more images or pages than the limit of {MAX_IMAGES}.")


def check_prompt(text: str) -> None:
    # A character is at least a byte, so the slice settles a huge prompt without encoding it all.
    if len(text[: MAX_PROMPT_BYTES + 1].encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise LimitError(f"The prompt is longer than the limit of {MAX_PROMPT_BYTES / 1e6:g} MB.")
