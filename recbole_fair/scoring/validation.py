"""The validation data that `fair_weight=auto` selects by, adjusted to predict what will be served.

No test row and no hidden user's group is read.
"""

import math
import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from recbole_fair.config.settings import Settings
from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import draw_stable_permutation
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.measure.baseline import predict_baseline_rows
from recbole_fair.measure.catalogue import (
    is_accuracy,
    is_higher_better,
    lookup_metric,
    resolve_metric_name,
    select_run_metrics,
)
from recbole_fair.measure.evidence import Evidence, TrainingRows, hits_of
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.metric import Metric
from recbole_fair.metrics.sampler import stream
from recbole_fair.nn.lists import top_k
from recbole_fair.postprocessing.accuracy_loss import AccuracyBudget, AccuracyEvaluator
from recbole_fair.postprocessing.candidate_sets import CandidateSets
from recbole_fair.postprocessing.excess import Excess, JointExcess
from recbole_fair.postprocessing.variance_reduction import compute_score_offsets
from recbole_fair.postprocessing.weight_search import ValidationEvaluator, ValidationEvidence
from recbole_fair.scoring.candidates import seen_before
from recbole_fair.scoring.model import Scoring
from recbole_fair.scoring.of_model import evidence_of, most_popular, popular_lists, scores_of
from recbole_fair.scoring.of_split import answers_of, described, history_of
from recbole_fair.scoring.snapshot import Snapshot

_MAX_TRAINING_ROWS = 1 << 18
# At most this many times k items are ranked: a list, and the validation items that rank above it.
_MAX_DEPTH_FACTOR = 8
# A fine-tuned network is validated on this many times k of each user's top items under the base.
_RESCORED_FACTOR = 25


class Validation:
    """Collects models' output on one validation split, and creates its evaluators.

    Args:
        base: The base model.
        split: By default the base model's validation split.

    Attributes:
        remarks: Entries to add to the `strength` of result.json.
        other_metrics: Further fairness metrics that the method lowers, and that select its weight.
    """

    def __init__(self, base: Scoring, split: FairDataset | None = None) -> None:
        self.base, settings = base, base.settings
        split = base.dataset.splits["valid"] if split is None else split
        self.split = _split_off_training_rows(base.dataset) if len(split) == 0 else split
        self.remarks: dict[str, Any] = {} if len(split) else {"on_training_rows": True}
        self._score_offsets: dict[bool, np.ndarray] = {}
        self.accuracy_key = MetricKey.parse(settings.valid_metric)[0]
        metric_name = get_tested_metric(settings)
        self.fairness_key = MetricKey.parse(metric_name, [name.lower() for name in base.groups])[0]
        self.cutoff = max(key.k or 0 for key in (self.accuracy_key, self.fairness_key)) or 10
        self.fairness_metric = lookup_metric(resolve_metric_name("valid_fair_metric", metric_name))
        self.other_metrics: list[type[Metric]] = []
        names = [resolve_metric_name("valid_metric", settings.valid_metric), "groupaccuracy"]
        self.accuracy_metrics = select_run_metrics(names, settings.task, settings, is_test=False)

    @cached_property
    def history(self) -> TrainingRows:
        return history_of(self.split.splits["train"])

    @cached_property
    def empty_evidence(self) -> Evidence:
        """The split's groups and training rows, without any model's output."""
        return replace(described(self.split), history=self.history)

    @cached_property
    def depth(self) -> int:
        """The number of top items that give a served list once validation items are removed."""
        max_relevant_count = int(np.bincount(answers_of(self.split).users).max(initial=0))
        return min(_MAX_DEPTH_FACTOR * self.cutoff, self.cutoff + max_relevant_count)

    @cached_property
    def base_candidates(self) -> CandidateSets:
        """The top items of `sample_users` under the base model."""
        width = _RESCORED_FACTOR * self.cutoff
        return self.select_candidates(Snapshot(self.base), self.sample_users(), width)

    @property
    def needs_only_top_items(self) -> bool:
        """Whether each user's top `depth` items give both accuracy and fairness."""
        return self._is_full_ranking and self.fairness_key.name in ("dp", "eo")

    def create_evaluator(
        self, base: ValidationEvidence, held_out: np.ndarray | None = None
    ) -> ValidationEvaluator:
        """Return the evaluator of the weight search.

        Args:
            base: The base model's output.
            held_out: A mask of the known users whose groups the method is not shown.
        """
        others = []
        for metric in self.other_metrics:
            key = MetricKey(metric.figure_name(), self.fairness_key.attribute)
            others.append(Excess(base.fairness, metric, key, self._get_options(key)))
        disparity = JointExcess(self.create_disparity_evaluator(base, held_out), others)
        return ValidationEvaluator(self.create_accuracy_evaluator(base), disparity)

    def create_accuracy_evaluator(self, base: ValidationEvidence) -> AccuracyEvaluator:
        settings, key = self.base.settings, self.accuracy_key
        direction = settings.valid_metric_bigger
        budget = AccuracyBudget(
            key,
            is_higher_better(key) if direction is None else direction,
            settings.max_accuracy_loss,
            settings.max_group_loss,
        )
        baseline, options = self._collect_baseline(base.accuracy), self._get_options(key)
        return AccuracyEvaluator(base.accuracy, baseline, budget, self.accuracy_metrics, options)

    def create_disparity_evaluator(
        self, base: ValidationEvidence, held_out: np.ndarray | None = None
    ) -> Excess:
        key, metric = self.fairness_key, self.fairness_metric
        options = self._get_options(key)
        return Excess(base.fairness, metric, key, options, held_out, base.custom_metric)

    def collect_evidence(
        self, model: Scoring, users: np.ndarray | None = None, rescores: bool = False
    ) -> ValidationEvidence:
        """Return what `model` serves. A full ranking covers `users`, by default `sample_users`.
        With `rescores` it covers only `base_candidates`."""
        snapshot, unlearnt = Snapshot(model), Snapshot.unlearnt(model, self.split)
        if self._is_full_ranking:
            users = self.sample_users() if users is None else users
            if rescores:
                top = self._rescore_candidates(snapshot)
            else:
                top = self.select_candidates(unlearnt or snapshot, users, self.depth)
            if self.needs_only_top_items:
                served = self.select_candidates(snapshot, users, self.depth) if unlearnt else top
                return self.convert_candidates(served, top)
            accuracy = replace(self.empty_evidence, lists=top.to_served_lists(self.cutoff))
        else:
            accuracy = self._run_model(unlearnt or snapshot, self.accuracy_metrics)
        metrics = [self.fairness_metric, *self.other_metrics]
        has_inputs = all(set(metric.needs) <= accuracy.offers for metric in metrics)
        is_reusable = has_inputs and not unlearnt and not self._is_full_ranking
        fairness = accuracy if is_reusable else self._run_model(snapshot, metrics)
        return ValidationEvidence(accuracy, self._reduce_variance(fairness))

    def convert_candidates(
        self, served: CandidateSets, unlearnt: CandidateSets
    ) -> ValidationEvidence:
        """Return the lists of `served` for fairness, and those of `unlearnt` for accuracy.

        The two differ only if the model was trained on the validation rows.
        """
        # EO@k counts which items were hits, so its lists must keep the validation items.
        keeps_hits, k = self.fairness_key.name == "eo", self.cutoff
        fairness = served.to_validation_lists(k) if keeps_hits else served.to_served_lists(k)
        return ValidationEvidence(
            replace(self.empty_evidence, lists=unlearnt.to_served_lists(k)),
            replace(self.empty_evidence, lists=fairness),
        )

    def sample_users(self, max_count: int | None = None) -> np.ndarray:
        """Return up to `max_count` sorted users with training rows, by default `probe_users`."""
        users, settings = self.history.active, self.base.settings
        permutation = draw_stable_permutation(len(users), settings.seed, "shortlists")
        return np.sort(users.take(permutation[: max_count or settings.probe_users]))

    def select_candidates(self, snapshot: Snapshot, users: np.ndarray, width: int) -> CandidateSets:
        """Return the `width` best items of `users`, except those of their training rows."""
        width = max(min(width, self.base.n_items - 1), self.cutoff)
        seen = seen_before(self.split, ["train"])
        items, scores = top_k(snapshot.every_item, torch.from_numpy(users), seen, width)
        return self._label_candidates(users, items.cpu().numpy(), scores.cpu().numpy())

    def _rescore_candidates(self, snapshot: Snapshot) -> CandidateSets:
        """Return each user's `depth` best `base_candidates` under `snapshot`."""
        base = self.base_candidates
        users, items, scores = map(torch.from_numpy, (base.users, base.items, base.scores))
        if snapshot.model is not self.base:
            rows = Rows(users.repeat_interleave(items.shape[1]), items.flatten())
            scores = snapshot.raw(rows).cpu().view_as(items).masked_fill(items == 0, -torch.inf)
        scores, order = scores.topk(min(self.depth, items.shape[1]))
        return self._label_candidates(base.users, items.gather(1, order).numpy(), scores.numpy())

    def get_score_offsets(self, by_label: bool) -> np.ndarray:
        """Return `compute_score_offsets` of the validation rows, within strata if `by_label`."""
        if by_label not in self._score_offsets:
            valid, train = self.split.rows(), self.split.splits["train"].rows()
            permutation = draw_stable_permutation(len(train), self.base.settings.seed, "usual")
            train, snapshot = (
                train[torch.from_numpy(permutation[:_MAX_TRAINING_ROWS])],
                Snapshot(self.base),
            )
            columns = [
                (
                    rows.users,
                    rows.items,
                    self.get_strata(rows) * by_label,
                    scores_of(snapshot, rows),
                )
                for rows in (valid, train)
            ]
            users, items, strata, scores = map(np.concatenate, zip(*columns, strict=True))
            codes = [groups.codes for groups in self.split.known_attributes.values()]
            offsets = compute_score_offsets((users, items, strata), scores, len(valid), codes)
            self._score_offsets[by_label] = offsets
        return self._score_offsets[by_label]

    def get_strata(self, rows: Rows) -> np.ndarray:
        """Return 1 for each of `rows` that is a click or a rating above the mean, and else 0."""
        return (rows.labels > self.base.dataset.rows().labels.mean()).long().numpy()

    @property
    def _is_full_ranking(self) -> bool:
        """Whether accuracy is measured on top-k lists from the whole catalogue."""
        uses_lists = all(is_accuracy(m) and "lists" in m.needs for m in self.accuracy_metrics)
        return uses_lists and self.base.settings.eval_args["mode"]["valid"] == "full"

    def _get_options(self, key: MetricKey) -> Settings:
        return self.base.settings.model_copy(update={"topk": [key.k or 10]})

    def _reduce_variance(self, evidence: Evidence) -> Evidence:
        name, rows = self.fairness_key.name, evidence.rows
        if rows is None or name not in ("delta_dp", "delta_eo"):
            return evidence
        scores = rows.scores + self.get_score_offsets(name == "delta_eo")
        rows = replace(rows, scores=scores, targets=self.get_strata(self.split.rows()))
        return replace(evidence, task="click", rows=rows)

    def _run_model(self, snapshot: Snapshot, metrics: list[type[Metric]]) -> Evidence:
        options = self.base.settings.model_copy(update={"topk": [self.cutoff]})
        return evidence_of(snapshot, self.split, metrics, options)

    def _label_candidates(
        self, users: np.ndarray, items: np.ndarray, scores: np.ndarray
    ) -> CandidateSets:
        hits, relevant_counts = hits_of(users, items, answers_of(self.split))
        seen = hits & (not self.base.settings.repeatable)
        return CandidateSets(users, items, scores, self.base.n_items, hits, relevant_counts, seen)

    def _collect_baseline(self, evidence: Evidence) -> Evidence:
        """Return the baseline predictor's output for the users and rows of `evidence`."""
        evidence = replace(evidence, history=self.history)
        if not self._is_full_ranking:
            lists = popular_lists(evidence, self.split)
            return replace(evidence, rows=predict_baseline_rows(evidence), lists=lists)
        users = evidence.lists.users if evidence.lists else self.sample_users()
        items = most_popular(self.history.popularity, users, self.split, self.depth)
        lists = self._label_candidates(users, items, items).to_served_lists(self.cutoff)
        return replace(evidence, lists=lists)


def get_tested_metric(settings: Settings) -> str:
    """Return the metric that a mitigation is tested on.

    It is `valid_fair_metric`, with proxies such as quick_probe and CGF replaced by the metric that
    has a verdict.
    """
    name = str(settings.valid_fair_metric or "delta_dp").replace("quick_probe", "probe")
    name = re.sub(r"^cgf_(..)(_std)?", r"delta_\1", name)
    return name.replace("delta_dp", "delta_eo") if settings.get("fair_criterion") == "eo" else name


def _split_off_training_rows(train: FairDataset) -> FairDataset:
    """Return a tenth of the rows of `train`, as the validation split of a run that has none."""
    permutation = torch.from_numpy(stream(train.settings.seed, "stand-in").permutation(len(train)))
    splits, count = dict(train.splits), math.ceil(len(train) / 10)
    for phase, rows in {"valid": permutation[:count], "train": permutation[count:]}.items():
        splits[phase] = split = train.copy(train.inter_feat[rows.sort().values])
        split.phase, split.splits = phase, splits
    return splits["valid"]
