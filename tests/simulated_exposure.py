"""Lists whose exposure is known. `python tests/simulated_exposure.py` runs the full simulation."""

import sys
from dataclasses import dataclass

import numpy as np
from simulated import OPTIONS
from simulated_changes import STATES_A_CHANGE, of_fix, summary_since

from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, Evidence, ItemGroups, Lists, TrainingRows
from recbole_fair.metrics.per_user import RowsByUser

TARGETS = ("catalogue", "interactions", "min_exposure")


@dataclass(frozen=True)
class Market:
    """Makers of very unequal sizes. The items of each are numbered in a row."""

    sizes: np.ndarray
    # The share of a user's places, and of their interactions, that go to their favourite maker.
    loyalty: float = 0.3

    @classmethod
    def of(cls, n_makers, loyalty=0.3):
        return cls(10 * np.ceil(30 / np.arange(1, n_makers + 1) ** 0.7).astype(int), loyalty)

    @property
    def shares(self):
        return self.sizes / self.sizes.sum()

    def items(self, rng, owners, favourites, shares):
        makers = rng.choice(len(shares), len(owners), p=shares)
        makers = np.where(rng.random(len(owners)) < self.loyalty, favourites[owners], makers)
        return self.sizes.cumsum()[makers] - rng.integers(self.sizes[makers])

    def assessed(self, rng, n_users, target="catalogue", cut=0.0, **more):
        """In expectation every maker just meets its target, but every second loses `cut` of it."""
        n_makers, users = len(self.sizes), np.arange(n_users)
        shown = self.shares * (1 - cut * (np.arange(n_makers) % 2))
        shown /= shown.sum()
        lists = self.items(rng, users.repeat(10), rng.choice(n_makers, n_users, p=shown), shown)
        history = None
        if target == "interactions":
            owners = users.repeat(np.ceil(rng.lognormal(1.5, 1, n_users)).astype(int))
            favourites = rng.choice(n_makers, n_users, p=self.shares)
            items = self.items(rng, owners, favourites, self.shares)
            history = TrainingRows(RowsByUser(owners, n_users), items, None, np.bincount(items))
        names, n_items = [f"m{n}" for n in range(n_makers)], self.sizes.sum()
        codes = np.arange(n_makers).repeat(self.sizes)
        makers = ItemGroups(names, np.arange(1, n_items + 1), codes)
        evidence = Evidence(
            "ranking",
            {},
            more.pop("hidden", np.zeros(n_users, bool)),
            Catalogue(np.arange(n_items + 1), n_items, {"maker": makers}),
            {},
            lists=Lists(users, lists.reshape(-1, 10)),
            history=history,
            **more,
        )
        least = {"maker": {"m1": self.shares[1]}} if target == "min_exposure" else {}
        options = OPTIONS.model_copy(update={"min_exposure": least})
        return assess(evidence, [lookup_metric("Exposure")], options)


def found_rate(seed, runs, market, n_users, target, cut=0.0):
    """Also the mean shortfall over the mean floor."""
    rng = np.random.default_rng(seed)
    found = [market.assessed(rng, n_users, target, cut).found for _ in range(runs)]
    figures = [one.figures[one.verdicts[0].figure] for one in found]
    ratio = sum(one.value for one in figures) / sum(one.floor for one in figures)
    return np.mean([one.verdicts[0].status == "found" for one in found]), ratio


def false_changes(seed, runs, market, n_users, target):
    """How often a change is stated between two draws of one unfair system."""
    rng, stated = np.random.default_rng(seed), []
    for run in range(runs):
        pair = [market.assessed(rng, n_users, target, 0.6, aimed_items=("maker",)) for _ in "ab"]
        text = of_fix(*pair).outcomes[0].text if run % 2 else summary_since(*pair)
        stated.append(bool(STATES_A_CHANGE.search(text)))
    return np.mean(stated)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    print("Users, makers, loyalty; by target: false alarms, shortfall/floor, power, false changes")
    for n_users in (100, 1000, 5000):
        for n_makers in (2, 20, 3000):
            for loyalty in (0, 0.3, 1):
                market, cells = Market.of(n_makers, loyalty), []
                for target in TARGETS:
                    alarms, ratio = found_rate(1, runs, market, n_users, target)
                    power = found_rate(2, runs // 10, market, n_users, target, 0.3)[0]
                    changes = false_changes(3, runs // 4, market, n_users, target)
                    cells.append(f"{alarms:5.1%} {ratio:.2f} {power:4.0%} {changes:4.0%}")
                print(n_users, n_makers, loyalty, *cells, sep=" | ", flush=True)
