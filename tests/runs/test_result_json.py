"""`Result` reads the result.json of every format, and writes the same values again."""

import json
import math

import pytest
from support import STORED

from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.measure.result import Result
from recbole_fair.storage.run_files import read_result

RESULT_PATHS = sorted(STORED.rglob("result.json"))


def assert_contains(actual, expected, path=()):
    """Assert that `actual` equals `expected`, except that its mappings may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, (*path, key)
            assert_contains(actual[key], value, (*path, key))
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, (*path, index))
    else:
        assert actual == expected, path


@pytest.mark.parametrize("path", RESULT_PATHS, ids=lambda path: str(path.relative_to(STORED)))
def test_a_stored_result_survives_a_round_trip(path):
    stored = json.loads(path.read_bytes())
    written = Result.from_json(read_result(path.parent)).to_json()
    assert_contains(written, stored)
    assert stored["format_version"] < FORMAT_VERSION or written == stored


def test_an_undefined_value_is_nan_in_memory_and_null_in_json():
    stored = read_result(STORED / "format_6/mace")
    stored["test"]["auc"] = stored["outcomes"][0]["accuracy_loss"] = None
    stored["outcomes"][0]["removed"]["low"] = None
    result = Result.from_json(stored)
    outcome = result.outcomes[0]
    values = result.test.figures.flat()["auc"], outcome.accuracy_loss, outcome.removed.low
    assert all(map(math.isnan, values))
    assert_contains(result.to_json(), stored)
