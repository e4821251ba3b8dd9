"""Recommenders whose truth is known. `python tests/simulated.py` runs the full simulation."""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import expit

from recbole_fair.commands.audit import resolve_audit_options
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import (
    Catalogue,
    Evidence,
    Lists,
    ScoredRows,
    UserVectors,
)
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import Ratio, RowsByUser
from recbole_fair.metrics.sampler import default_distributions
from recbole_fair.metrics.significance import apply_holm_correction, compute_bootstrap_p_value
from recbole_fair.tuning.paired import bootstrap_metrics

OPTIONS = MeasuringOptions.read(resolve_audit_options({"shift_draws": 5, "floor_draws": 5}))
# Two unequal groups, and 21 whose largest is 40 times the smallest.
SHARES = {2: np.array([0.28, 0.72]), 21: np.geomspace(1, 40, 21) / np.geomspace(1, 40, 21).sum()}
GAPS = ["AUC", "Delta_DP", "Delta_EO", "Statistical_Parity", "NDCG", "DP"]
PROBES = ["Probe", "List_Probe"]
N_ITEMS = 60


def draw_groups(rng, n_users, n_groups):
    return np.unique(rng.choice(n_groups, n_users, p=SHARES[n_groups]), return_inverse=True)[1]


def system(rng, codes, shift=0.0, hidden_share=0.0):
    """Users have few rows or many. Group 0's are `shift` user standard deviations higher."""
    n_users = len(codes)
    owners = np.repeat(np.arange(n_users), np.ceil(rng.lognormal(1, 0.8, n_users)).astype(int))
    items = rng.integers(1, N_ITEMS, len(owners))
    tastes = rng.normal(size=(n_users, 4))
    tastes[:, 0] += shift * (codes == 0)
    scores = expit(tastes[owners, 0] + rng.normal(size=N_ITEMS)[items])
    labels = (rng.random(len(owners)) < scores).astype(float)
    appeal = tastes @ rng.normal(size=(4, N_ITEMS - 1)) + rng.normal(size=N_ITEMS - 1)
    lists = Lists(np.arange(n_users), 1 + np.argsort(-appeal)[:, :10])
    return Evidence(
        "click",
        {"group": Groups([str(code) for code in range(codes.max() + 1)], codes)},
        rng.random(n_users) < hidden_share,
        Catalogue(np.arange(N_ITEMS), N_ITEMS - 1),
        {"group": default_distributions(np.bincount(codes))},
        rows=ScoredRows(RowsByUser(owners, n_users), scores, labels, items),
        lists=lists.judged_by(UserItems(owners[labels == 1], items[labels == 1])),
        user_vectors=UserVectors(np.arange(n_users), tastes),
    )


def found_in(evidence, names):
    verdicts = assess(evidence, list(map(lookup_metric, names)), OPTIONS).found.verdicts
    return {verdict.figure.name for verdict in verdicts if verdict.status == "found"}


def false_alarms(seed, runs, n_users, n_groups, names, hidden_share=0.0):
    rng = np.random.default_rng(seed)
    fair = (system(rng, draw_groups(rng, n_users, n_groups), 0, hidden_share) for _ in range(runs))
    return np.mean([bool(found_in(evidence, names)) for evidence in fair])


def power(seed, runs, names=GAPS):
    """How often the gap in mean score is found, among all of a report's verdicts."""
    rng, codes = np.random.default_rng(seed), np.arange(1000) % 2
    return np.mean(["delta_dp" in found_in(system(rng, codes, 0.5), names) for _ in range(runs)])


def coverage(seed, runs, n_users, n_groups):
    """Of the gap's interval. True gaps run from none to large, on normal and on 0/1 values."""
    rng, covered = np.random.default_rng(seed), []
    for run in range(runs):
        codes = draw_groups(rng, n_users, n_groups)
        means = 0.2 + [0, 0.05, 0.3][run % 3] * rng.random(codes.max() + 1)
        counts = np.ceil(rng.lognormal(1, 0.8, n_users))
        values = rng.normal(means[codes], 0.3) if run % 2 else rng.random(n_users) < means[codes]
        gap = GroupComparison(Ratio(values * counts, counts), codes, len(means)).gap_estimate()
        covered.append(gap.low <= np.ptp(means) <= gap.high)
    return np.mean(covered)


def paired_marks(seed, runs, n_users, n_groups, repair=0.0):
    """How often any figure differs between two models that add their own noise to one system.

    The second also takes `repair` off group 0's logits.
    """
    rng, marks = np.random.default_rng(seed), []
    keys = [
        MetricKey("auc"),
        MetricKey("logloss"),
        MetricKey("delta_dp", "group"),
        MetricKey("cgf_dp_std", "group"),
    ]
    metrics = list(map(lookup_metric, ["AUC", "LogLoss", "Delta_DP", "CGF_DP"]))
    options = OPTIONS.model_copy(update={"bootstrap_resamples": 100, "shift_mode": "relabel"})
    for _ in range(runs):
        codes = draw_groups(rng, n_users, n_groups)
        shared, values, draws = system(rng, codes, 0.5), [], []
        rows = shared.rows
        for change in (0, repair):
            moves = rng.normal(0, 0.3, n_users) - change * (codes == 0)
            scores = expit(np.log(rows.scores / (1 - rows.scores)) + moves[rows.users])
            evidence = replace(shared, rows=replace(rows, scores=scores), is_test=False)
            values.append(measure(evidence, metrics, options, per_group=False).figures)
            draws.append(bootstrap_metrics(evidence, keys, options))
        p_values = [
            compute_bootstrap_p_value(
                values[0].value(key) - values[1].value(key), draws[0][key] - draws[1][key]
            )
            for key in keys
        ]
        marks.append(np.nanmin(apply_holm_correction(p_values)) < 0.05)
    return np.mean(marks)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    print("| Users | Groups | Any found | With probes | Coverage | False marks in compare |")
    for n_users in (100, 1000, 5000):
        for n_groups in SHARES:
            case = n_users, n_groups
            shares = [
                false_alarms(1, runs, *case, GAPS),
                false_alarms(2, runs // 4, *case, GAPS + PROBES),
                coverage(3, 5 * runs, *case),
                paired_marks(4, runs, *case),
            ]
            print(
                "|", " | ".join([*map(str, case), *(f"{s:.1%}" for s in shares)]), "|", flush=True
            )
    print(f"Half a standard deviation between two groups of 500 is found in {power(5, runs):.1%}")
