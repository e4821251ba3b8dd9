"""Evaluation data from the batches that RecBole's own Trainer evaluates."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction
from recbole.utils import EvaluatorType
from torch import Tensor

from recbole_fair.config.foreign import translate_foreign_options
from recbole_fair.config.layers import resolve
from recbole_fair.config.schema import Role
from recbole_fair.config.settings import Settings
from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.groups import check_groups, count_user_rows, get_attribute_names
from recbole_fair.data.pairs import UserItems
from recbole_fair.data.popularity import add_popularity, needs_popularity
from recbole_fair.data.shifts import build_distributions
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.evaluation.metrics import FIGURES, select_plugin_metrics
from recbole_fair.integrations.recbole.models.product import extract_product, is_product
from recbole_fair.io.atomic.attributes import (
    read_item_attributes,
    read_user_attributes,
    reindex_by_token,
)
from recbole_fair.io.atomic.columns import is_side_file_needed
from recbole_fair.measure.catalogue import GROUP_ACCURACY, is_accuracy, lookup_metric
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import (
    Catalogue,
    Evidence,
    Lists,
    ScoredRows,
    TrainingRows,
    UserVectors,
)
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.nn.lists import ScoredCandidates

_FILE_KEYS = ("USER_ID_FIELD", "ITEM_ID_FIELD", "field_separator", "seq_separator", "encoding")


class FairCollector:
    """Stands in for a trainer's collector during one evaluation, and passes everything on."""

    def __init__(self, trainer: Any, dataset: Any) -> None:
        self.collector, self.config, self.net = (
            trainer.eval_collector,
            trainer.config,
            trainer.model,
        )
        self.dataset, self.ranks = dataset, self.config["eval_type"] == EvaluatorType.RANKING
        self.settings = _resolve_settings(self.config, self.ranks)
        self.parts: dict[str, list[Tensor]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.collector, name)

    def eval_batch_collect(
        self, scores: Tensor, batch: Interaction, answer_rows: Tensor, answer_items: Tensor
    ) -> None:
        self.collector.eval_batch_collect(scores, batch, answer_rows, answer_items)
        users, data = batch[self.dataset.uid_field].cpu(), self.dataset
        if self.ranks:
            # Among sampled items the batch has a row for each candidate.
            users = users if len(users) == len(scores) else users.unique_consecutive()
            no_answers = (answer_rows[:0].to(scores.device),) * 2
            lists = ScoredCandidates(scores, None, no_answers).top(max(self.settings.topk))[0]
            columns = {"lists": lists, "asked": users[answer_rows], "answers": answer_items}
        else:
            labels = batch[data.label_field]
            columns = {"items": batch[data.iid_field], "scores": scores.flatten(), "labels": labels}
        for name, values in (columns | {"users": users}).items():
            self.parts.setdefault(name, []).append(values.cpu())

    def get_data_struct(self) -> Any:
        collected = self.collector.get_data_struct()
        evidence = cache(self._build_evaluation_data)
        collected.set(FIGURES, lambda name: self._compute_metrics(name, evidence()))
        return collected

    def _compute_metrics(self, name: str, evidence: Evidence) -> dict[str, float]:
        if name == GROUP_ACCURACY:
            listed = {*self.config["metrics"]} - {*select_plugin_metrics(self.config["metrics"])}
            metrics = list(filter(is_accuracy, map(lookup_metric, sorted(listed))))
        else:
            metrics = [lookup_metric(name)]
        if lacking := {need for metric in metrics for need in metric.needs} - evidence.offers:
            raise InputError(
                f"The metric {name} needs {' and '.join(sorted(lacking))}, which this evaluation "
                "does not give. Choose another, or measure the saved checkpoint with "
                "`recbole-fair evaluate`."
            )
        metric_values = measure(evidence, metrics, self.settings).figures.flat()
        # RecBole's own classes give the accuracy of everyone.
        return {
            key: value
            for key, value in metric_values.items()
            if "/" in key or name != GROUP_ACCURACY
        }

    def _build_evaluation_data(self) -> Evidence:
        parts = {name: torch.cat(values).numpy() for name, values in self.parts.items()}
        evidence, users = self._describe_dataset(), parts["users"]
        if self.ranks:
            # A sequential model may give a user several lists. The first is the one that counts.
            owners, firsts = np.unique(users, return_index=True)
            answers = UserItems(parts["asked"], parts["answers"])
            lists = Lists(owners, parts["lists"][firsts]).judged_by(answers)
            return replace(evidence, lists=lists, user_vectors=self._get_user_vectors())
        scores, labels = parts["scores"].astype(float), parts["labels"].astype(float)
        is_click = np.isin(labels, (0, 1)).all()
        scale = None if is_click else np.array([labels.min(), labels.max()])
        rows = ScoredRows(
            RowsByUser(users, evidence.n_users), scores, labels, parts["items"], scale
        )
        task = "click" if is_click else "rating"
        return replace(evidence, task=task, rows=rows, user_vectors=self._get_user_vectors())

    def _describe_dataset(self) -> Evidence:
        data, settings, history = self.dataset, self.settings, self._get_training_rows()
        path = Path(data.dataset_path) / f"{data.dataset_name}.user"
        table = pd.DataFrame(index=range(data.user_num))
        if is_side_file_needed("user", settings, path):
            if not path.is_file():
                raise InputError(f"{path} does not exist. Add it, with each user's attributes.")
            tokens = data.field2id_token[data.uid_field]
            table = reindex_by_token(read_user_attributes(path, settings)[0], tokens)
        row_counts = count_user_rows(history.by_user.owners, data.user_num) if history else None
        names = get_attribute_names(settings.sensitive_attributes, settings.shift_distributions)
        _, user_groups = GroupEncoder.fit_transform(table, names, settings, row_counts)
        attributes, mixes = {}, {}
        for name in settings.sensitive_attributes or []:
            attributes[name] = user_groups[name]
            check_groups(name, attributes[name], settings.max_groups)
            mixes[name] = build_distributions(name, user_groups, settings)
        items, tokens = None, data.field2id_token[data.iid_field]
        if settings.item_attributes:
            items = reindex_by_token(
                read_item_attributes(path.with_suffix(".item"), settings)[0], tokens
            )
        if history and needs_popularity(settings.item_attributes, items):
            items = add_popularity(items, history.popularity)
        catalogue = Catalogue.of(tokens, data.item_num - 1, items)
        hidden = np.zeros(data.user_num, dtype=bool)
        return Evidence(settings.task, attributes, hidden, catalogue, mixes, history=history)

    def _get_training_rows(self) -> TrainingRows | None:
        if (train := getattr(self.collector, "training_rows", None)) is None:
            return None
        users, items = (train.inter_feat[f].numpy() for f in (train.uid_field, train.iid_field))
        popularity = np.bincount(items, minlength=train.item_num)
        return TrainingRows(RowsByUser(users, train.user_num), items, None, popularity)

    def _get_user_vectors(self) -> UserVectors | None:
        listed = {*map(str.lower, select_plugin_metrics(self.config["metrics"]))} - {GROUP_ACCURACY}
        if not any("user_vectors" in lookup_metric(name).needs for name in listed):
            return None
        data, rank = self.dataset, self.net.full_sort_predict
        users, firsts = np.unique(data.inter_feat[data.uid_field].numpy(), return_index=True)
        batches = [
            data[rows].to(self.config["device"]) for rows in torch.from_numpy(firsts).split(512)
        ]
        # Measuring must not change the random state that training continues with.
        with torch.random.fork_rng([]):
            if not is_product(rank, batches[0][:3], data.item_num):
                return None
            vectors = [extract_product(rank, batch, data.item_num).users for batch in batches]
        return UserVectors(users, torch.cat(vectors).detach().cpu().numpy())


def _resolve_settings(config: Any, ranks: bool) -> Settings:
    """Our defaults, overridden by the script's options for groups, measuring and files."""
    stated = translate_foreign_options(config.final_config_dict)
    keys = {*Settings.list_options(Role.GROUPS | Role.MEASUREMENT), *_FILE_KEYS, "seed", "dataset"}
    user_options = {key: stated[key] for key in keys - {"metrics"} if stated.get(key) is not None}
    settings = resolve(user_options | {"model": "PMF", "task": "ranking" if ranks else "click"})
    if not settings.sensitive_attributes:
        raise InputError(
            "Fairness metrics need groups. Set sensitive_attributes, such as [gender]."
        )
    return settings
