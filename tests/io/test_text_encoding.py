"""A column of integers is encoded as the column of their strings is."""

import numpy as np
import pyarrow as pa
import pytest

from recbole_fair.io.text_encoding import encode_as_text


@pytest.mark.parametrize("run_length", [1, 10])
@pytest.mark.parametrize(
    ("minimum", "maximum", "arrow_type"),
    [
        (0, 127, pa.int8()),
        (0, 1200, pa.int64()),
        (95, 1200, pa.uint16()),
        (0, 10**18 - 1, pa.int64()),
        (0, 2**63 - 1, pa.uint64()),
        (-500, 500, pa.int32()),
    ],
)
def test_integers_get_the_codes_of_their_sorted_strings(minimum, maximum, arrow_type, run_length):
    rng = np.random.default_rng(0)
    values = rng.integers(minimum, maximum, 600)
    values = np.maximum(values // 10 ** rng.integers(len(str(maximum)), size=600), minimum)
    values = np.append(values, [minimum, maximum, 100]).repeat(run_length)
    encoded = encode_as_text(pa.chunked_array(np.split(values, [255]), arrow_type))
    expected_categories, expected_codes = np.unique(values.astype(str), return_inverse=True)
    assert encoded.categories.tolist() == expected_categories.tolist()
    np.testing.assert_array_equal(encoded.codes, expected_codes)


def test_a_null_among_runs_of_integers_has_no_category():
    encoded = encode_as_text(pa.chunked_array([[7] * 150 + [None] * 3 + [10] * 150]))
    assert encoded.categories.tolist() == ["10", "7"]
    assert encoded.codes.tolist() == [1] * 150 + [-1] * 3 + [0] * 150
