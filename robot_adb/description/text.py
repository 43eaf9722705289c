"""Decodes description and mesh files, and identifies a placeholder that was saved under a file's name."""

import re
from pathlib import Path

import charset_normalizer

from robot_adb.errors import InputError

_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\.")
_HTML_DOCUMENT = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def decode_text(contents: bytes) -> str:
    """Return the text without leading whitespace, or "" for binary data."""
    return str(charset_normalizer.from_bytes(contents).best() or "").lstrip()


def decode_xml(contents: bytes) -> str:
    """Decode, and remove the XML declaration, because expat rejects the version="0.0" in PyBullet's files."""
    return re.sub(r"^<\?xml\s[^>]*>", "", decode_text(contents))


def check_not_placeholder(path: Path) -> None:
    """Raise `InputError` if `path` is a Git LFS pointer or an HTML page."""
    with path.open("rb") as stream:
        header = stream.read(256)
    if _LFS_POINTER.match(header):
        raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` in its repository")
    if _HTML_DOCUMENT.match(header):
        raise InputError(f"{path} is an HTML page. Download the raw file instead of the page that shows it")
