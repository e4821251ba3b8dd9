"""Turns tests into verdicts, with Holm's correction: the family-wise error rate is 5%."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import nctdtr, stdtrit

from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.wording import join_quoted, join_sentences
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.permutation import ALPHA, MIN_TESTED_USERS
from recbole_fair.metrics.significance import apply_holm_correction

Status = Literal["found", "not_found", "too_few_users"]
MIN_PERMUTATION_COUNT = 199
# A test with a corrected p-value under _CLOSE gets _REPEAT_FACTOR times the permutations.
_CLOSE, _REPEAT_FACTOR = 3 * ALPHA, 5
# `not_found` needs this power against a gap of one standard deviation.
_MIN_POWER = 0.8
# The least size of each severity, in standard deviations between users.
_SEVERITIES = {"large": 0.5, "moderate": 0.2, "small": -math.inf}


@dataclass(frozen=True)
class Verdict:
    """The answer to one question. If its key has no attribute, it is about the model itself."""

    figure: MetricKey
    status: Status
    # Corrected for all of the report's tests. None if nothing was tested.
    p: float | None
    text: str
    # The effect size in standard deviations between users, so that verdicts can be ranked.
    size: float = 0.0
    # What to try, and what the metric means.
    advice: str = ""
    # Groups that are large enough to test, but of which the metric measured almost no users.
    missing_groups: Sequence[str] = ()

    @property
    def severity(self) -> str | None:
        if self.status != "found":
            return None
        size = math.inf if self.figure.attribute is None else self.size
        return next(name for name, min_size in _SEVERITIES.items() if size >= min_size)


@dataclass(frozen=True)
class Answer:
    p: float
    size: float
    # The sentences for a significant result and for none. An empty `not_found` means that the test
    # rules nothing out.
    found: str
    not_found: str
    # The group that stands out most, if the test can name one.
    group: int | None = None
    # Whether `p` is so far from the significance level that more permutations are pointless.
    is_clear: bool = False
    # The p-value of the interval that the sentence quotes. A finding needs both p-values to be
    # significant, so it never contradicts its interval.
    interval_p: float = 0.0


@dataclass(frozen=True)
class Question:
    figure: MetricKey
    # Continues "Too few users to tell whether ...".
    asks: str
    # The number of users of each group. A question about items has one group of all users.
    sizes: np.ndarray
    # Runs the test with a given number of permutations. None if there is nothing to test.
    answer: Callable[[int], Answer] | None
    advice: str = ""
    # For testing a change in a gap in means: its comparisons, by the kind of row if several.
    comparisons: Mapping[str, GroupComparison] = field(default_factory=dict)
    # For testing a change in any other metric: by key, a function from resampling weights to the
    # resampled metric. One resample reads `entries` entries.
    resamplers: Mapping[MetricKey, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    entries: int = 0
    # The names of the groups that `sizes` counts, each with its display name.
    names: Mapping[str, str] = field(default_factory=dict)

    @property
    def can_be_tested(self) -> bool:
        groups_needed = 1 if self.figure.is_about_items else 2
        return (
            self.answer is not None and int((self.sizes >= MIN_TESTED_USERS).sum()) >= groups_needed
        )


def decide_verdicts(
    questions: Sequence[Question], missing: Callable[[Question], list[str]]
) -> list[Verdict]:
    """The verdicts, most serious first. They are ranked by effect size, since on large data
    everything is significant."""
    tested = [question for question in questions if question.can_be_tested]
    answers = run_tests(tested)
    verdicts = [
        _create_verdict(question, answer, p, missing(question), len(tested))
        for question, answer, p in zip(tested, answers, _correct_p_values(answers), strict=True)
    ]
    verdicts += [
        _create_too_few_verdict(question, None)
        for question in questions
        if not question.can_be_tested
    ]
    order = {"found": 0, "too_few_users": 1, "not_found": 2}
    return sorted(verdicts, key=lambda verdict: (order[verdict.status], -verdict.size))


def run_tests(questions: Sequence[Question], other_test_count: int = 0) -> list[Answer]:
    """Return the answers to those `questions` that can be tested, with enough permutations for a
    report that has `other_test_count` more tests."""
    tests = [one.answer for one in questions if one.can_be_tested and one.answer]
    draws = count_permutations(len(tests) + other_test_count)
    answers = [run_test(draws) for run_test in tests]
    for index, p in enumerate(_correct_p_values(answers)):
        if p <= _CLOSE and not answers[index].is_clear:
            answers[index] = tests[index](_REPEAT_FACTOR * draws)
    return answers


def count_permutations(test_count: int) -> int:
    """Return enough permutations for the smallest possible p-value to pass the correction for
    `test_count` tests. With a factor of 2 the false alarm rate would be exactly ALPHA, with no
    margin."""
    return max(MIN_PERMUTATION_COUNT, math.ceil(1.5 * test_count / ALPHA))


def _correct_p_values(answers: Sequence[Answer]) -> np.ndarray:
    return np.maximum(
        apply_holm_correction([answer.p for answer in answers]),
        [answer.interval_p for answer in answers],
    )


def _create_verdict(
    question: Question, answer: Answer, p: float, missing: list[str], test_count: int
) -> Verdict:
    size, basis = float(np.nan_to_num(answer.size)), ""
    if question.figure.hidden:
        basis = f"This is based on the {question.sizes.sum():,} hidden users."
    if missing:
        labels = [question.names.get(name, name) for name in missing]
        basis = join_sentences(
            basis, f"It says nothing of {join_quoted(labels)}, for whom data is missing."
        )
    if p <= ALPHA:
        text = join_sentences(answer.found, basis)
        return Verdict(question.figure, "found", float(p), text, size, question.advice, missing)
    has_power = (
        question.figure.is_about_items or _compute_power(question.sizes, test_count) >= _MIN_POWER
    )
    if not (answer.not_found and has_power):
        return _create_too_few_verdict(question, float(p))
    text = join_sentences(answer.not_found, basis)
    return Verdict(question.figure, "not_found", float(p), text, size, missing_groups=missing)


def _compute_power(sizes: np.ndarray, test_count: int) -> float:
    """Return the probability of finding a gap of one standard deviation between the two largest of
    the groups' `sizes`, at Holm's strictest level for `test_count` tests."""
    tested = np.sort(sizes[sizes >= MIN_TESTED_USERS])
    if len(tested) < 2:
        return 0.0
    # With more than two groups, each is also tested against the rest.
    alpha = ALPHA / test_count / (len(tested) if len(tested) > 2 else 1)
    freedom, noncentrality = tested[-2:].sum() - 2, (1 / tested[-2:]).sum() ** -0.5
    return 1 - float(np.nan_to_num(nctdtr(freedom, noncentrality, stdtrit(freedom, 1 - alpha / 2))))


def _create_too_few_verdict(question: Question, p: float | None) -> Verdict:
    second = np.sort(np.append(question.sizes, [0, 0]))[-2]
    users = "hidden users" if question.figure.hidden else "users"
    who = "the second largest group"
    if len(question.names) >= len(question.sizes) > 1:
        labels = list(question.names.values())
        who += f", '{labels[np.argsort(question.sizes, kind='stable')[-2]]}',"
    count = f"{who} has {second:,} measured {users}"
    if question.figure.is_about_items:
        count = f"the number of {users} with a list is {question.sizes.sum():,}"
    text = f"Too few users to tell whether {question.asks}: {count}."
    return Verdict(question.figure, "too_few_users", p, text)
