"""Lists that carry other users' ids, and ordinary lists that also fit nobody in particular."""

import numpy as np
import pytest

from recbole_fair import InputError
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.io.list_alignment import check_list_alignment

# Users, items, training rows and test rows for each user, and the number of taste factors.
SHAPES = [(900, 300, 20, 5, 4), (400, 120, 0, 8, 2), (2500, 1000, 15, 1, 8)]


def generate_data(seed, user_count, item_count, train_count, test_count, factor_count):
    rng = np.random.default_rng(seed)
    factors = [rng.normal(size=(count, factor_count)) for count in (user_count, item_count)]
    popularity = rng.normal(size=item_count)
    utility = 1.5 * factors[0] @ factors[1].T / factor_count**0.5 + popularity
    liked = np.argsort(-utility - rng.gumbel(size=utility.shape))[:, : train_count + test_count]
    liked = rng.permuted(liked, axis=1)
    return rng, utility, popularity, liked[:, :train_count], liked[:, train_count:]


def check_scores(scores, train, test, users=None, hides_seen=True):
    scores = scores.copy()
    if hides_seen:
        np.put_along_axis(scores, train, -np.inf, axis=1)
    users = np.arange(len(scores)) if users is None else users
    lists = ItemLists.from_matrix(users, 1 + np.argsort(-scores)[:, :10])
    tables = [(np.indices(rows.shape)[0].ravel(), 1 + rows.ravel()) for rows in (test, train)]
    check_list_alignment(lists, tables, "lists.csv")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_shifted", [False, True])
def test_permuted_or_shifted_user_ids_are_refused(shape, is_shifted):
    rng, utility, _, train, test = generate_data(1, *shape)
    users = np.arange(shape[0]) + 1 if is_shifted else rng.permutation(shape[0])
    with pytest.raises(InputError, match="fit other users' rows no worse than their own"):
        check_scores(utility, train, test, users)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("hides_seen", [False, True])
@pytest.mark.parametrize("model", ["trained", "weak", "random", "popular", "mixed", "untrained"])
def test_lists_with_the_right_ids_pass(shape, hides_seen, model):
    rng, utility, popularity, train, test = generate_data(2, *shape)
    noise = rng.normal(size=utility.shape)
    scores = {
        "trained": utility,
        "weak": utility + 12 * noise,
        "random": noise,
        "popular": popularity + 0 * noise,
        "mixed": np.where(rng.random((len(noise), 1)) < 0.5, popularity, noise),
        "untrained": rng.normal(size=(shape[0], 16)) @ rng.normal(size=(16, shape[1])),
    }[model]
    assert check_scores(scores, train, test, hides_seen=hides_seen) is None
