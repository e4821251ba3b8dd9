"""Detects the columns of a user table that could identify a person."""

import numpy as np

from recbole_fair.io.column_names import ANY_ID_NAME, COMMON_ATTRIBUTES, normalize_column_name
from recbole_fair.io.table import Table

_IDENTIFYING_NAMES = (
    *("name", "fullname", "firstname", "lastname", "givenname", "familyname", "surname", "login"),
    *("username", "nickname", "mail", "ip", "ssn", "dob", "iban", "zip", "lat", "lon", "lng"),
)
_IDENTIFYING_SUBSTRINGS = (
    *("email", "phone", "address", "street", "passport", "password", "birthdate", "birthday"),
    *("dateofbirth", "zipcode", "postcode", "postalcode", "latitude", "longitude"),
)
# Among fewer users, ordinary groups too may have one member each.
_MIN_USER_COUNT = 10


def is_identifying_column(table: Table, column: str, id_column: str) -> bool:
    """Return whether `column` has an identifying name, e-mail addresses, or mostly values that
    belong to one user of `id_column`."""
    name = normalize_column_name(column)
    if name in COMMON_ATTRIBUTES:
        return False
    if (
        name in _IDENTIFYING_NAMES
        or name in ANY_ID_NAME
        or any(part in name for part in _IDENTIFYING_SUBSTRINGS)
    ):
        return True
    if table.sample_text(column).str.contains(r"\w@\w").any():
        return True
    values, users = table.get_text(column), table.get_text(id_column)
    user_count = int(
        np.count_nonzero(np.bincount(users.codes[(values.codes >= 0) & (users.codes >= 0)]))
    )
    return len(users.categories) >= _MIN_USER_COUNT and 2 * len(values.categories) > user_count
