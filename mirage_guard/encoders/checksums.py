"""Verifies a model's files. A large file is hashed once, and again only after it has changed."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

LISTING = "SHA256SUMS"
"""In a folder that `download --to` filled, in the format of `sha256sum`."""
_ALWAYS_HASHED_BYTES = 5_000_000


def is_intact(file: Path, sha256: str, *, trust_stamp: bool = True) -> bool:
    """A file that passes leaves a stamp in the user's cache, named for its size and times."""
    found = file.stat()
    state = f"{sha256} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    name = hashlib.sha256(state.encode()).hexdigest()
    stamp = user_cache_path("mirage_guard") / "verified" / name
    with suppress(OSError):
        if trust_stamp and stamp.exists():
            return True
    with file.open("rb") as stream:
        matches = hashlib.file_digest(stream, "sha256").hexdigest() == sha256
    with suppress(OSError):  # without a cache to write to, each start hashes the file
        if not matches:
            stamp.unlink(missing_ok=True)
        elif found.st_size > _ALWAYS_HASHED_BYTES:
            stamp.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stamp.parent.mkdir(exist_ok=True)
            stamp.touch()
    return matches


def write_listing(folder: Path, checksums: Mapping[str, str]) -> None:
    lines = (f"{sha256}  {name}\n" for name, sha256 in checksums.items())
    (folder / LISTING).write_text("".join(lines), "utf-8")


def read_listing(folder: Path) -> dict[str, str]:
    """Each listed file's checksum, by name. Empty if the folder has no listing."""
    listing = folder / LISTING
    return parse(listing.read_text("utf-8")) if listing.is_file() else {}


def parse(listing: str) -> dict[str, str]:
    lines = filter(None, map(str.strip, listing.splitlines()))
    return {line[66:]: line[:64] for line in lines}
