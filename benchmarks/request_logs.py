"""Request logs in `audit`: the error rates of the comparison of arms, and a log of 100M rows.

Usage: `request_logs.py errors [RUN_COUNT]`, or `request_logs.py size [ROW_COUNT]`.
"""

import resource
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import ndtr, ndtri
from timing import COMMAND, script, timed

K, ITEM_COUNT, MEAN_CLICK_RATE = 10, 100_000, 0.05
_REQUESTS_PER_FILE = 100_000
# Heavy users click less often on each item: the rate is proportional to a power of their requests.
_GAMMA_SHAPE, _RATE_EXPONENT = 4, -0.1


@dataclass(frozen=True)
class Design:
    """A simulated A/B test. Users' click rates are gamma distributed with a deviation of 50%.

    Attributes:
        arm_sizes: The number of users of each arm.
        requests: The distribution of request counts: lognormal, pareto or single.
        group_share: The share of the users who are in the group whose click rate may fall.
        by_request: Whether each request is randomized, so that users are in several arms.
    """

    arm_sizes: tuple[int, ...] = (5000, 5000)
    requests: str = "lognormal"
    group_share: float = 0.5
    by_request: bool = False


def draw_request_counts(design: Design, user_count: int, rng: np.random.Generator) -> np.ndarray:
    return {
        "lognormal": np.ceil(rng.lognormal(1.5, 1.2, user_count)),
        "pareto": np.floor(1 + rng.pareto(1.0, user_count)),
        "single": np.ones(user_count),
    }[design.requests].astype(int)


def compute_oracle_power(design: Design, fall: float, one_sided_level: float) -> float:
    """Return the asymptotic power of the efficient score test in the group whose rate falls.

    It knows the group, the direction and the click model, and estimates only the group's base rate.
    Clicks are nearly negative binomial, so a user's Fisher information on the logarithm of the rate
    is their squared mean over their variance.
    """
    requests = draw_request_counts(design, 1_000_000, np.random.default_rng(1000))
    rates = MEAN_CLICK_RATE * requests**_RATE_EXPONENT / np.mean(requests**_RATE_EXPONENT)
    variance = 0.0
    for arm_size, arm_rates in zip(design.arm_sizes, (rates, rates * (1 - fall)), strict=True):
        means = K * requests * arm_rates
        information = means / (1 - arm_rates + (means - arm_rates) / _GAMMA_SHAPE)
        variance += 1 / (information.mean() * arm_size * design.group_share)
    return float(ndtr(-np.log1p(-fall) / variance**0.5 + ndtri(one_sided_level)))


def simulate_p_values(design: Design, fall: float, seed: int) -> list[float]:
    """Return the uncorrected p-values of the verdicts on the arms: overall, and by group."""
    from recbole_fair.measure.arm_answers import build_arm_tests, run_arm_test
    from recbole_fair.measure.metric import Scope
    from recbole_fair.metrics.arms import ArmMetric

    rng, sizes = np.random.default_rng(seed), np.array(design.arm_sizes)
    user_count = sizes.sum()
    requests = draw_request_counts(design, user_count, rng)
    by_arm = np.eye(len(sizes), dtype=int).repeat(sizes, axis=0) * requests[:, None]
    if design.by_request:
        by_arm = rng.multinomial(requests, sizes / user_count)
    users, arms = by_arm.nonzero()
    groups = (rng.random(user_count) < design.group_share).astype(int)
    rates = rng.gamma(_GAMMA_SHAPE, 1 / _GAMMA_SHAPE, user_count) * requests**_RATE_EXPONENT
    rates = (MEAN_CLICK_RATE * rates / rates.mean())[users] * (
        1 - fall * (arms == 1) * groups[users]
    )
    impressions = K * by_arm[users, arms]
    counts = users, arms, rng.binomial(impressions, rates.clip(max=1)), impressions
    metrics = ArmMetric.build_click_rate(*counts), ArmMetric.build_clicks_per_user(*counts)
    p_values, arm_names = [], list(map(str, range(len(sizes))))
    for attribute, names, codes in (("arm", [""], 0 * groups), ("gender", ["M", "F"], groups)):
        scope = Scope(attribute, names, names, codes, False, True)
        tests = build_arm_tests(*metrics, "the click rate", arm_names, scope)
        answer = run_arm_test(tests, scope, np.bincount(codes), 1)
        p_values.append(answer.p if answer else 1.0)
    return p_values


def print_error_rates(run_count: int) -> None:
    """A report corrects for its other verdicts too, so 2 is its most liberal Holm factor, and 5 is
    that of a report with DP, the gap in click rate and one item attribute."""
    null_designs = [
        Design(),
        Design(requests="pareto"),
        Design((9500, 500), "pareto", 0.3),
        Design((9500, 500), "pareto", 0.3, by_request=True),
        Design((3000, 3000, 500), "pareto", 0.3),
        Design((100, 100), "pareto"),
    ]
    power_designs = [
        Design(),
        Design(group_share=0.3),
        Design(requests="pareto"),
        Design(requests="single"),
    ]
    for fall, designs in ((0, null_designs), (0.1, power_designs)):
        for design in designs:
            seeds = range(1000, 1000 + run_count)
            p_values = np.array([simulate_p_values(design, fall, seed) for seed in seeds])
            rates = [(p_values.min(axis=1) * factor <= 0.05).mean() for factor in (2, 5)]
            print(f"fall={fall} {design}: {rates[0]:.1%} of 2 tests, {rates[1]:.1%} of 5")
            if fall:
                # 6% in all, and then divided over two directions and two groups.
                bounds = [compute_oracle_power(design, fall, level) for level in (0.06, 0.015)]
                print(f"  oracle: {bounds[0]:.1%}; for either group and direction {bounds[1]:.1%}")


def write_log(directory: Path, row_count: int) -> None:
    """Write a log in order of time, with string user ids and a user for every 100 rows."""
    rng, user_count = np.random.default_rng(1000), row_count // 100
    user_ids = pc.binary_join_element_wise(
        "user", pa.array(np.arange(user_count)).cast("string"), ""
    )
    genders = np.where(rng.random(user_count) < 0.3, "F", "M")
    pq.write_table(pa.table({"user_id": user_ids, "gender": genders}), directory / "users.parquet")
    tiers = np.where(np.arange(ITEM_COUNT) < ITEM_COUNT // 5, "head", "tail")
    items = pa.table({"item_id": np.arange(ITEM_COUNT), "tier": tiers})
    pq.write_table(items, directory / "items.parquet")
    activity = rng.lognormal(0, 1.2, user_count).cumsum()
    (directory / "log").mkdir()
    ranks = np.tile(np.arange(1, K + 1), _REQUESTS_PER_FILE)
    for start in range(0, row_count // K, _REQUESTS_PER_FILE):
        users = np.searchsorted(activity, activity[-1] * rng.random(_REQUESTS_PER_FILE)).repeat(K)
        # Each rank has its own residue, so that no list repeats an item.
        item_ids = (ITEM_COUNT // K * rng.random(len(ranks)) ** 4).astype(int) * K + ranks - 1
        columns = {
            "request_id": np.arange(start, start + _REQUESTS_PER_FILE).repeat(K),
            "user_id": user_ids.take(users),
            "arm": pa.array(["control", "treatment"]).take(users % 2),
            "item_id": item_ids,
            "position": ranks,
            "propensity": ranks**-0.5,
            "click": rng.random(len(ranks)) < 2 * MEAN_CLICK_RATE * ranks**-0.5,
        }
        pq.write_table(pa.table(columns), directory / "log" / f"{start:09}.parquet")


def print_audit_cost(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        script("request_logs.py", "write", directory, row_count)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        audit = timed(
            *(COMMAND, "audit", f"--recommendations={directory}/log"),
            *(f"--users={directory}/users.parquet", "--sensitive_attributes=gender"),
            *(f"--items={directory}/items.parquet", "--item_attributes=tier"),
            *("--request_column=request_id", "--arm_column=arm", "--propensity_column=propensity"),
            f"--output_dir={directory}/out",
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(audit.output)
    print(
        f"Audit of {row_count:,} logged rows: {audit}, {cpu_seconds:.0f} CPU seconds, "
        f"{audit.gigabytes_written:.1f} GB written"
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", directory, row_count]:
            write_log(Path(directory), int(row_count))
        case ["errors", *run_counts]:
            print_error_rates(int(run_counts[0]) if run_counts else 1000)
        case ["size", *row_counts]:
            print_audit_cost(int(row_counts[0]) if row_counts else 100_000_000)
        case _:
            raise SystemExit(__doc__)
