"""Changes whose truth is known. `python tests/simulated_changes.py` runs the full simulation."""

import re
import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from simulated import OPTIONS

from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, Evidence, Lists, ScoredRows
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.since import compare_with_previous
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import default_distributions
from recbole_fair.report.result_builder import build_result, compare_with_base

EVERY = ["NDCG", "AUC", "Delta_DP", "Delta_EO", "DP", "Statistical_Parity"]
N_ITEMS, ROWS = 60, 6
# The words with which a report states a change.
STATES_A_CHANGE = re.compile(
    r"Newly found|No longer found|but smaller|and larger|and different|Smaller"
    r"|got \S* ?(worse|better)|The mitigation removed|The mitigation made"
)


@dataclass(frozen=True)
class World:
    """Users and items. Group 0's mean scores are `shift` user standard deviations higher."""

    codes: np.ndarray
    tastes: np.ndarray
    traits: np.ndarray
    shift: float

    @classmethod
    def of(cls, rng, codes, shift):
        return cls(codes, rng.normal(size=(len(codes), 4)), rng.normal(size=(5, N_ITEMS)), shift)

    def assessed(self, seed, names, users=None, repair=0.0, harmed=None, noise=None, aim=None):
        """`seed` draws the test rows, and `noise` what the model adds to each user's tastes.

        It takes the share `repair` off the gap. The group `harmed` loses 40% of its hits.
        """
        rng, users = (
            np.random.default_rng(seed),
            np.arange(len(self.codes)) if users is None else users,
        )
        codes, true, n_users = self.codes[users], self.tastes[users], len(users)
        lift = np.outer(codes == 0, [self.shift, 0, 0, 0])
        own = true + lift * (1 - repair)
        if noise is not None:
            own = own + 0.3 * noise.normal(size=own.shape)
        owners = np.arange(n_users).repeat(ROWS)
        appeal = (true + lift) @ self.traits[:4] + self.traits[4]
        answers = 1 + np.argsort(-(appeal + 2 * rng.gumbel(size=appeal.shape))[:, 1:])[:, :3]
        items = rng.integers(1, N_ITEMS, len(owners))
        labels = rng.random(len(owners)) < expit(true[owners, 0] + self.traits[4, items])
        scores = 0.5 + 0.07 * (own[owners, 0] + 0.5 * self.traits[4, items])
        lists = 1 + np.argsort(-(own @ self.traits[:4] + self.traits[4])[:, 1:])[:, :10]
        lost = (codes == harmed)[:, None] & (rng.random(answers.shape) < 0.4)
        answers = np.where(lost, N_ITEMS + np.arange(3), answers)
        evidence = Evidence(
            "ranking" if "NDCG" in names else "click",
            {"kind": Groups([f"g{n}" for n in range(self.codes.max() + 1)], codes)},
            np.zeros(n_users, bool),
            Catalogue(np.arange(N_ITEMS), N_ITEMS - 1),
            {"kind": default_distributions(np.bincount(self.codes))},
            aim=aim,
            user_ids=users,
            rows=ScoredRows(RowsByUser(owners, n_users), scores, labels.astype(float), items),
            lists=Lists(np.arange(n_users), lists).judged_by(
                UserItems(np.arange(n_users).repeat(3), answers.ravel())
            ),
        )
        options = OPTIONS.model_copy(update={"seed": seed, "floor_draws": 20})
        return assess(evidence, list(map(lookup_metric, names)), options)


def unequal(rng, n_users, n_groups, least=0):
    """The largest group is 20 times the smallest, or 3 times if there are two. Group 0 is the
    middle one, with `least` users or more."""
    shares = np.roll(np.geomspace(1, 20 if n_groups > 2 else 3, n_groups), -((n_groups - 1) // 2))
    sizes = np.maximum(1, (n_users * shares / shares.sum()).round().astype(int))
    sizes[0] = max(sizes[0], least)
    return rng.permutation(np.arange(n_groups).repeat(sizes))


def summary_since(earlier, later):
    return " ".join(
        compare_with_previous(build_result("", earlier), build_result("", later), 30).findings
    )


def of_fix(before, after):
    return compare_with_base(build_result("", after), after, before, None, 30)


def false_changes(seed, runs, n_users, n_groups, second, names=EVERY):
    """`second` is "fresh" rows for the same users, fresh rows for a "tenth" of them, or a "fix"
    that only retrains the model. Half of the worlds have a gap."""
    rng, stated = np.random.default_rng(seed), []
    for run in range(runs):
        world = World.of(rng, unequal(rng, n_users, n_groups), 0.6 * (run % 2))
        if second == "fix":
            pair = (
                world.assessed(run, names, noise=rng, aim=MetricKey("delta_dp")) for _ in range(2)
            )
            result = of_fix(*pair)
            text = " ".join([*result.findings, result.outcomes[0].text])
        else:
            users = (
                rng.permutation(len(world.codes))[: n_users // 10] if second == "tenth" else None
            )
            earlier = world.assessed(2 * run, names, noise=rng)
            text = summary_since(earlier, world.assessed(2 * run + 1, names, users, noise=rng))
        stated.append(bool(STATES_A_CHANGE.search(text)))
    return np.mean(stated)


def called_fixed(seed, runs, n_groups, repair, n_users=0):
    """Of a gap of half a standard deviation. Without `n_users`, every group has 500."""
    rng, statuses = np.random.default_rng(seed), []
    for run in range(runs):
        codes = (
            unequal(rng, n_users, n_groups, 500)
            if n_users
            else np.arange(500 * n_groups) % n_groups
        )
        world = World.of(rng, codes, 0.5)
        pair = (
            world.assessed(run, ["AUC", "Delta_DP"], repair=r, noise=rng, aim=MetricKey("delta_dp"))
            for r in (0, repair)
        )
        statuses.append(of_fix(*pair).outcomes[0].status)
    return statuses.count("fixed") / runs


def harm_is_named(seed, runs, n_users, n_groups):
    """Each time it is the smallest group of 50 users or more. Gives how often its loss is stated as
    beyond chance by a fix's outcome, and how often a later audit on fresh rows names it."""
    rng, named = np.random.default_rng(seed), []
    for run in range(runs):
        world = World.of(rng, unequal(rng, n_users, n_groups, 50), 0)
        sizes = np.bincount(world.codes)
        group, aim = np.where(sizes >= 50, sizes, np.inf).argmin(), MetricKey("dp", k=10)
        before, after, later = (
            world.assessed(rows, ["NDCG", "DP"], harmed=harmed, noise=rng, aim=aim)
            for rows, harmed in ((2 * run, None), (2 * run, group), (2 * run + 1, group))
        )
        text = of_fix(before, after).outcomes[0].text
        named.append(
            [
                f"'g{group}' by" in text,
                f"'g{group}'" in text,
                f"'g{group}'" in summary_since(before, later),
            ]
        )
    return np.mean(named, axis=0)


def findings_without_an_interval(seed, runs, n_users, n_groups):
    """How many findings there are of gaps near the edge, and how many have an interval with 0."""
    rng, lows = np.random.default_rng(seed), []
    for run in range(runs):
        codes = unequal(rng, n_users, n_groups)
        world = World.of(rng, codes, 3 / np.sqrt((codes == 0).sum()))
        found = world.assessed(run, ["Delta_DP"]).found
        for verdict in (verdict for verdict in found.verdicts if verdict.status == "found"):
            said = re.findall(r"([\d.]+) \(margin of error ([\d.]+)\)", verdict.text)
            table = found.by_group["kind"][MetricKey("mean_score")]
            lows.append(min([table.gap.low, *(float(gap) - float(margin) for gap, margin in said)]))
    return len(lows), int((np.array(lows) <= 0).sum())


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    print(
        "Users, groups; changes stated on fresh rows, a tenth, a retraining; harm named; findings"
    )
    for case in [(n, groups) for n in (200, 1000, 5000) for groups in (2, 7, 21)]:
        shares = [false_changes(1, runs, *case, second) for second in ("fresh", "tenth", "fix")]
        shares += [*harm_is_named(2, runs, *case)]
        print(
            *case,
            *(f"{s:.1%}" for s in shares),
            findings_without_an_interval(3, runs, *case),
            flush=True,
        )
    for n_groups, n_users in [(2, 0), (7, 0), (7, 5000), (21, 5000)]:
        shares = (f"{called_fixed(4, runs, n_groups, repair, n_users):.1%}" for repair in (1, 0.25))
        print(
            n_groups,
            "unequal" if n_users else "equal",
            "groups, fixed if all or a quarter goes:",
            *shares,
        )
