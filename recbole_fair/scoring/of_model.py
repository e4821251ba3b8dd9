"""Evidence from one of our models, on one split of its data."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from recbole.evaluator import Collector

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import PHASES
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import Diverged
from recbole_fair.measure.assessment import Assessment, Subject, assess_all
from recbole_fair.measure.catalogue import GROUP_ACCURACY, find_metric_class, select_run_metrics
from recbole_fair.measure.declared.probes import Probe
from recbole_fair.measure.engine import measure, reads_truth
from recbole_fair.measure.evidence import Evidence, Lists, ScoredRows, UserVectors
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.recbole_metrics import MEAN_RANK, RecBoleMetric
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import sample_of
from recbole_fair.metrics.trivial import recommend_most_popular
from recbole_fair.nn.lists import ScoredCandidates, every_item, top_k
from recbole_fair.nn.neighbourhood import rating_weights, summaries
from recbole_fair.scoring.candidates import pairs_of, sampled_items, seen_before
from recbole_fair.scoring.model import Scoring
from recbole_fair.scoring.of_split import answers_of, described, history_of
from recbole_fair.scoring.snapshot import Snapshot

# If scores come from a network: the most pairs to score for lists that only fairness metrics read.
_AFFORDABLE_PAIRS = {"from tables": 8_000_000, "from rows": 3_000_000}
_FEWEST_LIST_USERS = 300


def figures_of(
    model: Scoring,
    split: FairDataset,
    metrics: Iterable[str],
    cutoffs: Iterable[int] = (),
    among: np.ndarray | None = None,
) -> dict[str, float]:
    """Figures and floors under the keys of result.json. Group figures count only users `among`."""
    if not len(split):
        return {}
    names, is_test = [name.lower() for name in metrics], split.phase == "test"
    options = split.settings.model_copy(update={"topk": sorted({*split.settings.topk, *cutoffs})})
    chosen = select_run_metrics(names, options.task, options, is_test)
    evidence = evidence_of(Snapshot(model, split.phase), split, chosen, options, among)
    judged, per_group = (
        _unlearnt(model, split, chosen, options, evidence),
        is_test or GROUP_ACCURACY in names,
    )
    return measure(evidence, chosen, options, per_group, judged).figures.flat()


def assess_models(
    snapshots: Sequence[Snapshot],
    split: FairDataset,
    aim: MetricKey | None,
    aimed_items: tuple[str, ...] = (),
) -> list[Assessment]:
    """Assess each of `snapshots` on the test split. `aim` and `aimed_items` are the metric and the
    item attributes that a method aimed at. If either is given, verdicts use the hidden users."""
    settings = split.settings
    metrics = select_run_metrics(settings.metrics, settings.task, settings, is_test=True)
    owner = aim and find_metric_class(aim)
    # Probes take seconds, so they stay out if `metrics` leaves them out.
    if owner and owner not in metrics and not issubclass(owner, Probe):
        metrics.append(owner)
    subjects = []
    for snapshot in snapshots:
        evidence = evidence_of(snapshot, split, metrics, settings)
        evidence = replace(
            evidence, fitted=bool(aim or aimed_items), aim=aim, aimed_items=aimed_items
        )
        judged = _unlearnt(snapshot.model, split, metrics, settings, evidence)
        subjects.append(Subject(evidence, popular_lists(evidence, split), judged))
    return [_note_list_sample(one) for one in assess_all(subjects, metrics, settings)]


def _note_list_sample(assessment: Assessment) -> Assessment:
    evidence = assessment.evidence
    if evidence.lists and evidence.lists.hits is None and evidence.history:
        n_lists, n_users = len(evidence.lists.users), len(evidence.history.active)
        if n_lists < n_users:
            sample = f"Lists were made for a sample of {n_lists:,} of the {n_users:,} users."
            assessment.found.note(sample)
    return assessment


def _unlearnt(
    model: Scoring,
    split: FairDataset,
    metrics: Collection[type[Metric]],
    options: MeasuringOptions,
    evidence: Evidence,
) -> Evidence | None:
    """If an imported model was trained on the split's rows: `evidence` as if it had not been."""
    if (snapshot := Snapshot.unlearnt(model, split)) is None:
        return None
    found = evidence_of(snapshot, split, list(filter(reads_truth, metrics)), options)
    return replace(evidence, rows=found.rows, lists=found.lists)


def evidence_of(
    snapshot: Snapshot,
    split: FairDataset,
    metrics: Collection[type[Metric]],
    options: MeasuringOptions,
    among: np.ndarray | None = None,
) -> Evidence:
    """The model's evidence on the split. Only what `metrics` need is computed."""
    needs = {need for metric in metrics for need in metric.needs}
    evidence, train = described(split, among), split.splits["train"]
    if evidence.is_test or needs - {"scores", "targets", "labels", "chances", "items"}:
        evidence = replace(evidence, history=history_of(train))
    # The vector of a user with no training row is only noise, and would thin out any leak.
    trained = evidence.history.active if evidence.history else np.zeros(0, dtype=int)

    if "scores" in needs:
        evidence = replace(evidence, rows=_scored_rows(snapshot, split, evidence))
    if "answers" in needs or ("lists" in needs and evidence.task == "ranking"):
        wants_ranks = any(
            issubclass(m, RecBoleMetric) and MEAN_RANK in m.stock.metric_need for m in metrics
        )
        evidence = _with_judged_lists(evidence, snapshot, split, max(options.topk), wants_ranks)
    elif "lists" in needs:
        users = sample_of(trained, _most_list_users(snapshot, options), options.seed)
        seen = seen_before(split, _earlier(split))
        items, _ = top_k(snapshot.every_item, torch.from_numpy(users), seen, max(options.topk))
        evidence = replace(evidence, lists=Lists(users, items.cpu().numpy()))
    if snapshot.model.encoder.has_vectors and "user_vectors" in needs:
        vectors = snapshot.model.stored_users
        vectors = snapshot.tables[0].cpu().numpy() if vectors is None else vectors
        evidence = replace(evidence, user_vectors=UserVectors(trained, vectors[trained]))
    if snapshot.model.encoder.has_vectors and "neighbourhoods" in needs:
        graph = train.graph(rating_weights(train.feedback()))
        means = summaries(graph, *snapshot.exported_tables())[0].cpu().numpy()
        evidence = replace(evidence, neighbourhoods=UserVectors(trained, means[trained]))
    return evidence


def scores_of(snapshot: Snapshot, rows: Rows) -> np.ndarray:
    raw = snapshot.raw(rows)
    if not torch.isfinite(raw).all():
        raise Diverged("The model's scores turned NaN or infinite.")
    return snapshot.model.task.output(raw).cpu().numpy()


def candidates_of(
    split: FairDataset,
    users: torch.Tensor,
    score_all: Callable[[torch.Tensor], torch.Tensor],
    score_rows: Callable[[Rows], torch.Tensor],
) -> Iterator[ScoredCandidates]:
    """The scored candidates of these users: all items or a sample, as `eval_args.mode` says."""
    seen, answers = seen_before(split, _earlier(split)), pairs_of(split, [split.phase], liked=True)
    if mode := _sampling(split):
        return sampled_items(score_rows, users, seen, answers, mode, split)
    return every_item(score_all, users, seen, answers)


def _earlier(split: FairDataset) -> tuple[str, ...]:
    return PHASES[: PHASES.index(split.phase)]


def _sampling(split: FairDataset) -> str | None:
    mode = split.settings.eval_args["mode"]["test" if split.phase == "test" else "valid"]
    return None if mode in ("full", "labeled") else mode


def _scored_rows(snapshot: Snapshot, split: FairDataset, evidence: Evidence) -> ScoredRows:
    rows, model, supposed = split.rows(), snapshot.model, {}
    if model.reads_attributes and split.settings.shift_mode == "relabel":
        # One pass for each group serves every draw.
        for attribute, groups in evidence.attributes.items():
            if attribute in split.untrained_attributes:
                continue
            by_group = []
            for group in groups.names:
                with model.supposing(attribute, group):
                    by_group.append(scores_of(Snapshot(model, split.phase), rows))
            supposed[attribute] = np.array(by_group)
    scale = None
    if evidence.task == "rating":
        scale = torch.stack(list(split.splits["train"].rows().labels.aminmax())).double().numpy()
    by_user, targets = RowsByUser(rows.users.numpy(), split.user_num), rows.labels.double().numpy()
    scores = scores_of(snapshot, rows)
    return ScoredRows(by_user, scores, targets, rows.items.numpy(), scale, supposed)


def _with_judged_lists(
    evidence: Evidence, snapshot: Snapshot, split: FairDataset, k: int, wants_ranks: bool
) -> Evidence:
    answers = answers_of(split)
    users = np.flatnonzero(np.bincount(answers.users))
    # Only GAUC needs every candidate's rank, which RecBole's collector already works out.
    ranks = Collector(split.config.final_config_dict | {"metrics": ["gauc"]})
    tops = []
    for chunk in candidates_of(split, torch.from_numpy(users), snapshot.every_item, snapshot.raw):
        tops.append(chunk.top(k)[0].cpu())
        if wants_ranks:
            ranks.eval_batch_collect(chunk.scores, None, *chunk.answers)
    lists = Lists(users, torch.cat(tops).numpy()).judged_by(answers)
    collected = {MEAN_RANK: ranks.data_struct.get(MEAN_RANK)} if wants_ranks else {}
    return replace(evidence, lists=lists, collected=collected)


def _most_list_users(snapshot: Snapshot, options: MeasuringOptions) -> int:
    if snapshot.is_dot_product:
        return options.probe_users
    is_slow = snapshot.model.row_dependent or not snapshot.model.encoder.has_vectors
    pairs = _AFFORDABLE_PAIRS["from rows" if is_slow else "from tables"]
    return min(options.probe_users, max(_FEWEST_LIST_USERS, pairs // snapshot.model.n_items))


def popular_lists(evidence: Evidence, split: FairDataset) -> Lists | None:
    """What the same users would get from popularity alone, among the same candidates."""
    lists, history = evidence.lists, evidence.history
    if lists is None or lists.hits is None or history is None:
        return None
    k, answers = lists.items.shape[1], answers_of(split)
    if _sampling(split):
        counts = torch.from_numpy(history.popularity).float().to(split.config["device"])
        users = torch.from_numpy(lists.users)
        chunks = candidates_of(split, users, counts.expand_as, lambda rows: counts[rows.items])
        items = torch.cat([chunk.top(k)[0] for chunk in chunks]).cpu().numpy()
    else:
        items = most_popular(history.popularity, lists.users, split, k)
    return Lists(lists.users, items).judged_by(answers)


def most_popular(
    popularity: np.ndarray, users: np.ndarray, split: FairDataset, k: int
) -> np.ndarray:
    """Each user's k most popular items, among those that they have not seen before this split."""
    keys = seen_before(split, _earlier(split)).keys.cpu().numpy()
    return recommend_most_popular(popularity, users, divmod(keys, split.item_num), k)
