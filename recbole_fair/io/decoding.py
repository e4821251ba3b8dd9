"""Decodes text files, for tables and atomic files alike."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.files import SUPPORTED_FORMATS

BLOCK_BYTES = 1 << 24
_SIGNATURE_BYTES = 256
_WIDE_ENCODINGS = ("utf-16", "utf-32")


def read_text_blocks(
    file: IO[bytes],
    path: Path,
    encoding: str,
    notes: list[str] | None = None,
    prefers_utf8: bool = True,
) -> Iterator[bytes]:
    """Yield the content of `file` as UTF-8, in blocks of whole lines.

    Args:
        file: The open content of `path`.
        path: The file's name in messages.
        encoding: The encoding to try if the text has no byte-order mark and is not UTF-8. The
            files of one command may each have their own.
        notes: Receives a message if the text was in an encoding other than these two.
        prefers_utf8: If false, `encoding` is tried before UTF-8.
    """
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"Unknown encoding '{encoding}'. Use one such as cp1251.") from None
    notes = [] if notes is None else notes
    encodings = ["utf-8"] * prefers_utf8 + [encoding, "utf-8", "cp1252"]
    decode = partial(_decode_block, path=path, encoding=encoding, encodings=encodings, notes=notes)
    stream = io.BufferedReader(file)  # type: ignore[type-var]
    if b"\0" in (head := stream.peek(_SIGNATURE_BYTES)[:_SIGNATURE_BYTES]):
        # In UTF-16 and UTF-32, a byte 0x0A need not end a line, so the stream is transcoded first.
        _, wide_encoding = decode(head)
        if wide_encoding.startswith(_WIDE_ENCODINGS):
            source = pa.input_stream(stream)
            stream = io.BufferedReader(pa.transcoding_input_stream(source, wide_encoding, "utf-8"))
            decode = partial(decode, encodings=["utf-8"])
        elif b"\0" in head.partition(b"\n")[0]:
            raise InputError(
                f"{path} is not text in a known encoding. The supported formats are "
                f"{SUPPORTED_FORMATS}. For UTF-16 with no byte-order mark, pass "
                "--encoding=utf-16-le."
            )
    while block := stream.read(BLOCK_BYTES) + stream.readline():
        yield block if block.isascii() else decode(block)[0]


def read_head(blocks: Iterator[bytes], line_count: int) -> bytes:
    """Consume and join the first of `blocks`, until they have `line_count` lines or end."""
    head = b""
    while head.count(b"\n", 0, 1 << 20) < line_count and len(head) < 1 << 20:
        if not (block := next(blocks, b"")):
            break
        head += block
    return head


def _decode_block(
    block: bytes, path: Path, encoding: str, encodings: list[str], notes: list[str]
) -> tuple[bytes, str]:
    """Return `block` as UTF-8 with no byte-order mark, and the encoding that it had."""
    from bs4 import UnicodeDammit

    # UTF-16 with no byte-order mark is also valid UTF-8.
    definite = [encoding] if encoding.endswith(("-le", "-be")) and b"\0" in block else []
    decoded = UnicodeDammit(block, definite, user_encodings=encodings)
    detected = decoded.original_encoding or "utf-8"
    if detected == "utf-8":
        return block.removeprefix(codecs.BOM_UTF8), detected
    note = f"{path} was read as {detected} text. If it is not, pass its --encoding."
    if detected != encoding and note not in notes:
        notes.append(note)
    return (decoded.unicode_markup or "").encode(), detected
