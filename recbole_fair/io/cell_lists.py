"""Parses lists that were written into the cells of a text file."""

import ast
import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError

BRACKETED_PATTERN = r"(?s)^(\[.*\]|\(.*\)|\{.*\})$"
# NumPy 2 writes np.int64(5) inside a Python list.
_NUMPY_SCALAR = r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)"""
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COMMA_SEPARATED_TOKEN = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_SPACE_SEPARATED_TOKEN = re.compile(rf"{_QUOTED}|\S+")
_MIN_LIST_LENGTH = 3
_SAMPLE_SIZE = 200


def parse_bracketed_lists(texts: pa.Array) -> pa.Array:
    """Return `texts` as lists of ids or of records. Raises ValueError for any other content."""
    texts = pc.replace_substring_regex(texts, _NUMPY_SCALAR, r"\1")
    if not pc.any(pc.match_substring_regex(texts, r"^.\s*[\[({]|^\{[^,]*['\"\d]\s*:\s")).as_py():
        lists = split_bracketed_lists(texts)
        if pc.any(pc.equal(lists.flatten(), "...")).as_py():
            raise ValueError("they were cut short with '...' when they were written")
        return lists
    try:
        # `literal_eval` reads literals only, and runs nothing.
        return pa.array(
            [text and _to_records(ast.literal_eval(text)) for text in texts.to_pylist()]
        )
    except ValueError, SyntaxError, TypeError, RecursionError, pa.ArrowException:
        raise ValueError("they are not ids, (item, score) pairs or JSON records") from None


def split_bracketed_lists(texts: pa.Array) -> pa.Array:
    """Split `texts` as JSON, Python, NumPy and SQL write lists: ["a", "b"], [1 2] or {a,b}."""
    inner = pc.utf8_slice_codeunits(texts, 1, -1)
    unquoted = pc.replace_substring_regex(inner, _QUOTED, "")
    token_pattern = (
        _COMMA_SEPARATED_TOKEN
        if pc.any(pc.match_substring(unquoted, ",")).as_py()
        else _SPACE_SEPARATED_TOKEN
    )
    lists = [
        None if text is None else [_unquote_token(part) for part in token_pattern.findall(text)]
        for text in inner.to_pylist()
    ]
    return pa.array(lists, pa.list_(pa.string()))


def check_ids_not_joined(ids: pd.Index, table_name: str) -> None:
    """Raise InputError if the item `ids` of `table_name`, which no other table has, look like
    lists.

    Titles have spaces too, but between words, and not the same number in each.
    """
    sample = pd.Series(ids[:: 1 + len(ids) // _SAMPLE_SIZE])
    for separator in ",;|\t ":
        parts = sample.str.split(separator, regex=False)
        counts = parts.str.len()
        are_codes = parts.map(lambda tokens: all(re.search(r"\d", part) for part in tokens))
        # Ids such as `Product 7 red` follow a pattern, of which some part never changes.
        are_fixed_length = (counts == counts.max()).all() and pd.DataFrame(
            parts.tolist()
        ).nunique().min() > 1
        is_list = (counts >= _MIN_LIST_LENGTH) & (are_codes | are_fixed_length)
        if is_list.mean() > 0.5:
            raise InputError(
                f"The items in {table_name} are in no other table, and each looks like a whole "
                f"list, such as {sample[is_list].iloc[0][:60]!r}. If it is one, pass "
                f"--list_separator='{separator}'; if it is one id, --list_separator=''."
            )


def _unquote_token(part: str) -> str:
    if part[0] not in "'\"" or part[0] != part[-1]:
        return part
    if "\\" not in part:
        return part[1:-1]
    try:
        return str(ast.literal_eval(part.replace("\\/", "/")))
    except SyntaxError, ValueError:
        return part[1:-1]


def _to_records(cell: Any) -> list[dict[str, Any]]:
    entries = cell.items() if isinstance(cell, dict) else cell
    return [entry if isinstance(entry, dict) else _pair_to_record(entry) for entry in entries]


def _pair_to_record(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, tuple | list):
        raise TypeError
    item, score = entry
    return {"item_id": str(item), "score": score}
