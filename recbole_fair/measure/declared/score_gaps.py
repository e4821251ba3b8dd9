"""Gaps in mean score, under the true distribution of groups and under shifted ones (CGF)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from recbole_fair.measure.advice import Remedy
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.gap_answers import Phrases, run_gap_test
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric, Needs, Scope
from recbole_fair.measure.verdicts import Answer, Question
from recbole_fair.metrics.comparison import GroupComparison, resample_dispersion
from recbole_fair.metrics.counterfactual import ShiftStudy, score_variance
from recbole_fair.metrics.gaps import Totals
from recbole_fair.metrics.per_user import Ratio, divided
from recbole_fair.metrics.permutation import ALPHA

SCORE_SD, MEAN_SCORE = MetricKey("score_sd"), "mean_score"
# The key under which a `Context` may hold figures already measured on its evidence.
MEASURED = "measured"
# Caps users times draws: with many users, resampled gaps hardly vary between draws.
_RESAMPLED_USERS = 5_000_000


class _ScoreGap(Metric):
    kind: ClassVar[str] = "dp"
    needs: Needs = ("scores",)
    watched_tasks: ClassVar[tuple[str, ...]] = ("click", "rating")

    @property
    def totals(self) -> Totals:
        return self.context.shared("totals", lambda: self._totals_of(self.rows.scores))

    def study(self, scope: Scope, mode: str | None = None) -> ShiftStudy:
        mode = mode or self.options.shift_mode
        name = "study", scope.attribute, scope.hidden, mode
        return self.context.shared(name, lambda: self._new_study(scope, mode))

    def compute_score_sd(self) -> float:
        """Return the standard deviation of all scores, weighted back to the population."""
        scores, weights = self.rows.scores, self.evidence.user_weights
        if weights is None:
            return float(scores.std())
        return float(np.cov(scores, aweights=weights[self.rows.users], ddof=0)) ** 0.5

    def _totals_of(self, scores: np.ndarray) -> Totals:
        labels = self.targets if "labels" in self.evidence.offers else None
        return Totals.of(scores, labels, self.rows.users, self.evidence.n_users)

    def _new_study(self, scope: Scope, mode: str) -> ShiftStudy:
        codes, draws = (
            np.where(self.rows.by_user.counts > 0, scope.codes, -1),
            self.options.shift_draws,
        )
        if mode == "resample":
            draws = min(draws, max(5, _RESAMPLED_USERS // self.evidence.n_users))
        mixes = self.evidence.mixes[scope.attribute]
        rescore = self._rescorer(scope.attribute) if mode == "relabel" else None
        return ShiftStudy(self.totals, codes, mixes, mode, draws, self.options.seed, rescore)

    def _rescorer(self, attribute: str) -> Callable[[np.ndarray, np.ndarray], Totals] | None:
        if attribute not in self.rows.supposed:
            return None
        each = [self._totals_of(scores).sums for scores in self.rows.supposed[attribute]]
        sums, counts = np.stack(each, axis=1), self.totals.counts
        return lambda users, groups: Totals(sums[:, groups, users], counts[:, users])


class DeltaDP(_ScoreGap):
    name, label = "Delta_DP", "Delta-DP"
    in_plain_words = "mean scores"
    meaning = "the maximum pairwise difference between the groups' mean scores"
    also_gives: ClassVar = {"score_sd": "Score s.d.", MEAN_SCORE: "Mean score"}
    dispersion_label = "Between-group s.d. of scores"
    table_figures = (
        *("score_sd", "cgf_dp", "cgf_eo", "cgf_dp_std"),
        *("delta_dp", "shifted_dp", "delta_eo"),
    )
    kinds_of_row: ClassVar[tuple[str, ...]] = ("",)
    remedy: ClassVar[Remedy | None] = "scores"

    def measure(self, found: Measurement) -> None:
        found.figures.add(SCORE_SD, self.compute_score_sd())
        for scope in self.context.scopes():
            key = scope.key(self.figure_name())
            found.figures.add(key, *self.study(scope).delta(self.kind))
            if self.context.per_group:
                self._compare(key, scope, found)

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        if key == SCORE_SD:
            by_user, scores = self.rows.by_user, self.rows.scores - self.rows.scores.mean()
            squares = weights @ by_user.sums(scores**2)
            return np.sqrt(divided(squares, weights @ by_user.counts))
        if key.name != self.figure_name():
            return None
        scope = self.context.find_scope(key)
        if key.dispersion:
            return resample_dispersion((one for one, _ in self.comparisons(scope)), weights)
        return self.study(scope).resampled_delta(self.kind, weights)

    def comparisons(self, scope: Scope) -> list[tuple[GroupComparison, Phrases]]:
        means = Ratio(self.totals.sums.sum(axis=0), self.totals.counts.sum(axis=0))
        comparison = scope.compare(means, self.options.seed)
        return [(comparison, Phrases("the mean score", "Scores are lower"))]

    def _compare(self, key: MetricKey, scope: Scope, found: Measurement) -> None:
        comparisons = self.comparisons(scope)
        found.add_dispersion(key, (one for one, _ in comparisons), self.options.floor_draws)
        if self.kind == "dp" and not scope.hidden:
            found.add_table(scope.key(MEAN_SCORE), comparisons[0][0], scope.names)
            found.per_user[MetricKey(MEAN_SCORE)] = comparisons[0][0].figure
        if self.is_judged(scope, None):
            tested = [pair for pair in comparisons if pair[0].tested.sum() > 1] or comparisons
            sizes = max((one.sizes for one, _ in tested), key=lambda sizes: np.sort(sizes)[-2])
            asks = f"{tested[0][1].label} differs by {scope.attribute}"
            answer = partial(self._answer, tested, scope)
            by_kind = dict(zip(self.kinds_of_row, (one for one, _ in comparisons), strict=True))
            found.questions.append(Question(key, asks, sizes, answer, self.advise(), by_kind))

    def _answer(
        self, comparisons: list[tuple[GroupComparison, Phrases]], scope: Scope, draws: int
    ) -> Answer:
        """The most significant of the comparisons, with Bonferroni's correction for their
        number."""
        count = len(comparisons)
        answers = [
            run_gap_test(comparison, scope, phrases, count * draws, self.options)
            for comparison, phrases in comparisons
        ]
        clearest = min(answers, key=lambda one: (one.interval_p > ALPHA, one.p, -one.size))
        return replace(clearest, p=min(1.0, count * clearest.p))


class DeltaEO(DeltaDP):
    name, label = "Delta_EO", "Delta-EO"
    in_plain_words = "scores for equally liked items"
    meaning = "the gap in mean score among rows with the same true label, added over the two labels"
    kind = "eo"
    needs = ("scores", "labels")
    also_gives: ClassVar = {}
    headline = False
    dispersion_label = "Between-group s.d. of scores by label"
    table_figures = (
        *("score_sd", "cgf_dp", "cgf_eo", "cgf_eo_std"),
        *("delta_eo", "shifted_eo", "delta_dp"),
    )
    kinds_of_row = ("disliked", "liked")
    advice = "Users with the same taste are scored differently."
    remedy = "scores_eo"

    def comparisons(self, scope: Scope) -> list[tuple[GroupComparison, Phrases]]:
        return [
            (
                scope.compare(Ratio(sums, counts), self.options.seed),
                Phrases(
                    f"the mean score of {kind} items", f"{kind.capitalize()} items score lower"
                ),
            )
            for kind, sums, counts in zip(
                self.kinds_of_row, self.totals.sums, self.totals.counts, strict=True
            )
        ]


class CGFDP(_ScoreGap):
    name, label = "CGF_DP", "CGF-DP"
    meaning = (
        "the squared gap in mean score, averaged over several group distributions. Flatter scores "
        "lower it without being fairer, so read it beside its standardised form"
    )
    also_gives: ClassVar = {
        "cgf_dp_std": "CGF-DP, standardised",
        "shifted_dp": "Delta-DP under a shift",
        "resampled_dp": "Delta-DP with users redrawn",
    }
    watched_tasks = ("click",)

    def measure(self, found: Measurement) -> None:
        found.figures.add(SCORE_SD, self.compute_score_sd())
        name, kind = self.figure_name(), self.kind
        for scope in self.context.scopes():
            if scope.hidden:
                continue
            study, variance = self.study(scope), self._variance(scope)
            value, floor = study.cgf(kind), study.cgf_floor(kind)
            found.figures.add(scope.key(name), value, floor)
            found.figures.add(scope.key(f"{name}_std"), value / variance, floor / variance)
            studies = {"shifted": study}
            if self.evidence.is_test:
                studies["resampled"] = self.study(scope, "resample")
            for how, drawn in studies.items():
                for mix, gap in drawn.shifted(kind).items():
                    found.figures.add(scope.key(f"{how}_{kind}", part=mix), gap)

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        scope, measured = self.context.find_scope(key), self.context.shared(MEASURED, MetricValues)
        study = self.study(scope)
        if key.part is not None:
            if key.name != f"shifted_{self.kind}" or key not in measured:
                return None
            return study.resample_shifted(self.kind, weights, measured.value(key))
        cgf = measured.value(scope.key(self.figure_name()))
        cgf = study.cgf(self.kind) if np.isnan(cgf) else cgf
        values = study.resampled_cgf(self.kind, weights, cgf)
        if key.name == self.figure_name():
            return values
        by_user, known = self.rows.by_user, scope.codes >= 0
        squares = by_user.sums((self.rows.scores - self.rows.scores.mean()) ** 2) * known
        return divided(values * (weights @ (by_user.counts * known)), weights @ squares)

    def _variance(self, scope: Scope) -> float:
        return score_variance(self.rows.scores[scope.codes[self.rows.users] >= 0])


class CGFEO(CGFDP):
    name, label = "CGF_EO", "CGF-EO"
    meaning = "CGF among rows with the same true label"
    kind = "eo"
    needs = ("scores", "labels")
    headline = False
    also_gives: ClassVar = {
        "cgf_eo_std": "CGF-EO, standardised",
        "shifted_eo": "Delta-EO under a shift",
        "resampled_eo": "Delta-EO with users redrawn",
    }
