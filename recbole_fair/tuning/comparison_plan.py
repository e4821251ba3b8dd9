"""The options of a comparison, and the runs that it consists of."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt

from recbole_fair.config.layers import merge, read_user_options, resolve, select_supported_options
from recbole_fair.config.pretrained import list_pretraining_options, trains_base_model
from recbole_fair.config.registry import BASE_MODELS, METHODS, resolve_model_name
from recbole_fair.config.schema import AnyCase, AnyNumberOf, OneOrMore, Share, Values, key, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError, suggest
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.tuning.cluster import ClusterOptions


class CompareOptions(ClusterOptions):
    models: Annotated[list[str | dict[str, Any]], BeforeValidator(to_list), Field(min_length=1)] = (
        key("The table's rows: model names, or mappings with a label and that row's own options.")
    )
    datasets: (
        Annotated[list[str | dict[str, Any]], BeforeValidator(to_list), Field(min_length=1)] | None
    ) = key(
        "Several data sets for one table: names, or mappings with a dataset and its own options."
    )
    base_models: OneOrMore[str] | None = key(
        "The base models to run each method on. By default those listed in models, or else each "
        "method's default."
    )
    seeds: OneOrMore[int] = key("Every row is run once with each of these seeds.")
    columns: OneOrMore[str] | None = key("The metrics to show, such as [auc, cgf_dp].")
    title: str | None = key("The title of the table and of the report page.")
    reference: str | None = key(
        "The row that every other is tested against. By default, each row's base model."
    )
    fair_metric: AnyCase[str | None] = key(
        "The fairness metric for tuning and curves. By default cgf_dp_std for clicks, probe for "
        "ratings and dp@10 for ranking."
    )
    trials: NonNegativeInt = key(
        "Hyperparameter trials for each row and seed, before its final run. 0 means no tuning."
    )
    spaces: dict[str, str | dict[str, Any]] = key(
        "Search spaces by row, as files or mappings. By default, each model's own."
    )
    tuning_loss: Share = key(
        "Tuning picks a method's fairest trial that loses at most this share of the base model's "
        "accuracy."
    )
    curves: bool = key(
        "Also runs each method at several weights, and compares methods at equal loss of accuracy."
    )
    curve_points: NonNegativeInt = key("The number of fair_weight values on each curve.")
    accuracy_losses: AnyNumberOf[Share] = key(
        "With curves=true: the shares of accuracy lost at which methods are compared."
    )


class RowKey(NamedTuple):
    """Identifies a row of the table. `dataset` is a label, or None without `datasets`."""

    dataset: str | None
    base_model: str
    label: str

    @property
    def base(self) -> RowKey:
        """The row of this row's base model."""
        return self._replace(label=self.base_model)


@dataclass(frozen=True)
class PlannedRun:
    """One run of a comparison.

    Attributes:
        label: The name of its row.
        run_options: The user-specified options.
        settings: The resolved options.
        point: For an additional run on the row's curve, the name of its point.
        dataset: With `datasets`, the label of its data set.
        inherited: Those of `run_options` that it took from its base model's row.
    """

    label: str
    run_options: Values
    settings: Settings
    point: str | None = None
    dataset: str | None = None
    inherited: frozenset[str] = frozenset()

    @classmethod
    def from_options(cls, label: str, run_options: Values) -> PlannedRun:
        return cls(label, run_options, resolve(run_options))

    def override(self, overrides: Values) -> PlannedRun:
        """Return this run with the options `overrides`."""
        return replace(
            self,
            run_options=self.run_options | overrides,
            settings=resolve(self.run_options | overrides),
        )

    @property
    def row(self) -> RowKey:
        return RowKey(self.dataset, self.settings.base_model, self.label)

    @property
    def is_method(self) -> bool:
        return self.settings.model != self.settings.base_model

    @property
    def relative_path(self) -> str:
        return f"{'curves' if self.point else 'runs'}/{self.name}"

    @property
    def is_base(self) -> bool:
        return self.label == self.settings.base_model

    @property
    def name(self) -> str:
        parts = dict.fromkeys([self.label, self.settings.base_model, f"seed{self.settings.seed}"])
        return re.sub(
            r"[^\w.=+-]+", "_", "-".join(filter(None, [self.dataset, *parts, self.point]))
        )


@dataclass(frozen=True)
class TunedSettings:
    """What the trials of a comparison selected.

    Attributes:
        settings: The selected options, by row and then by seed.
        tuning_seeds: For each seed, the seed on whose validation rows its options were selected.
        trials: The records of the trials, by row and seed.
    """

    settings: dict[RowKey, dict[int, Values]] = field(default_factory=dict)
    tuning_seeds: dict[int, int] = field(default_factory=dict)
    trials: dict[tuple[RowKey, int], list[dict[str, Any]]] = field(default_factory=dict)


def plan_entries(options: CompareOptions, shared_options: Values) -> list[PlannedRun]:
    """Return all runs for `options`, base models first, each with its part of `shared_options`.

    Every method's base model is included, because the paired tests need it.
    """
    for singular, plural in {"model": "models", "seed": "seeds"}.items():
        if singular in shared_options:
            raise InputError(f"compare takes --{plural}=[...], not {singular}.")
    entries = [
        replace(entry, dataset=label)
        for label, dataset_options in parse_datasets(options).items()
        for entry in _plan_dataset(options, merge([shared_options, dataset_options]))
    ]
    if len({entry.name.casefold() for entry in entries}) < len(entries):
        raise InputError("Two of the models have the same name. Give each its own label.")
    if len(tasks := {entry.settings.task for entry in entries}) > 1 and options.datasets:
        raise InputError(
            f"These data sets have different tasks ({', '.join(sorted(tasks))}), and one table "
            "needs one. Set the same task for all."
        )
    labels = [entry.label for entry in entries]
    if options.reference is not None and options.reference not in labels:
        raise InputError(
            f"No row is called '{options.reference}'. {suggest(options.reference, labels)}"
        )
    return entries


def parse_datasets(options: CompareOptions) -> dict[str | None, Values]:
    """Return the options of each of `options.datasets` by its label, or else `{None: {}}`."""
    by_label: dict[str | None, Values] = {}
    for dataset in options.datasets or ():
        dataset_options = read_user_options(
            **({"dataset": dataset} if isinstance(dataset, str) else dataset)
        )
        if not dataset_options.get("dataset"):
            raise InputError(f"The mapping {dataset} in datasets needs the key dataset.")
        for name in dataset_options.keys() & {"model", "base_model", "seed", "pretrained_run"}:
            raise InputError(f"{name} cannot differ by data set. Remove it from datasets.")
        label = str(dataset_options.pop("label", dataset_options["dataset"]))
        if label in by_label:
            raise InputError(f"datasets lists '{label}' twice. Give each its own label.")
        by_label[label] = dataset_options
    return by_label or {None: {}}


def inherit_base_options(entries: list[PlannedRun]) -> list[PlannedRun]:
    """Return `entries`, with each method that starts from a base model starting from that row's.

    A method's property file may hold other defaults for its base model, such as `epochs`.
    """
    bases = {(entry.row, entry.settings.seed): entry.settings for entry in entries}

    def inherit(entry: PlannedRun) -> PlannedRun:
        settings = entry.settings
        if not (trains_base_model(settings) and settings.get("warm_start", True)):
            return entry
        base = bases[entry.row.base, settings.seed]
        names = METHODS[settings.model].keys() & list_pretraining_options(settings.base_model)
        overrides = {
            name: base[name]
            for name in names - entry.run_options.keys()
            if base[name] != settings[name]
        }
        return replace(entry.override(overrides), inherited=frozenset(overrides))

    return list(map(inherit, entries))


def _plan_dataset(options: CompareOptions, shared_options: Values) -> list[PlannedRun]:
    rows = [_parse_row(row) for row in options.models]
    methods = [(name, row_options) for name, row_options in rows if name not in BASE_MODELS]
    base_models = options.base_models or (
        [shared_options["base_model"]] if shared_options.get("base_model") else []
    )
    base_models = [resolve_model_name(name, "base_model", BASE_MODELS) for name in base_models]
    base_models = base_models or [name for name, _ in rows if name in BASE_MODELS]

    model_names = [
        *base_models,
        *(row_options.get("base_model") or row_options["model"] for _, row_options in rows),
    ]
    shared_options = merge([_get_shared_protocol(model_names, shared_options), shared_options])

    def add_shared_options(row_options: Values) -> Values:
        return merge(
            [
                select_supported_options(
                    {"dataset": shared_options.get("dataset")} | row_options, shared_options
                ),
                row_options,
            ]
        )

    method_runs = [
        (name, add_shared_options(({"base_model": base} if base else {}) | row_options))
        for name, row_options in methods
        for base in _get_base_models(row_options, base_models)
    ]
    resolved = [resolve(run_options) for _, run_options in method_runs]
    if any(settings.click_split == "last_row" for settings in resolved):
        # One row's preset can select this split, and one table needs one protocol.
        shared_options = {"click_split": "last_row"} | shared_options
        method_runs = [(name, add_shared_options(run_options)) for name, run_options in method_runs]
    tasks = {settings["task"] for settings in resolved}
    if len(tasks) > 1:
        raise InputError(
            f"These methods default to different tasks ({', '.join(sorted(tasks))}). Choose one "
            "with --task."
        )
    required_base_models = [
        *(name for name, _ in rows if name in BASE_MODELS),
        *base_models,
        *(s["base_model"] for s in resolved),
    ]
    task = {"task": tasks.pop()} if tasks else {}
    base_runs = [
        (name, add_shared_options({"model": name, "base_model": name, **task}))
        for name in dict.fromkeys(required_base_models)
    ]
    for unused in shared_options.keys() - {
        name for _, run_options in base_runs + method_runs for name in run_options
    }:
        # No model here takes this key, so `resolve` raises an error that says why.
        resolve(base_runs[0][1] | {unused: shared_options[unused]})

    seeded_runs = [
        (name, run_options | {"seed": seed})
        for name, run_options in base_runs + method_runs
        for seed in dict.fromkeys(options.seeds)
    ]
    return [PlannedRun.from_options(name, run_options) for name, run_options in seeded_runs]


def _get_base_models(row_options: Values, base_models: list[str]) -> list[str]:
    if row_options["model"] in BASE_MODELS:
        return [row_options["model"]]
    return [row_options["base_model"]] if "base_model" in row_options else base_models or [""]


def _get_shared_protocol(names: list[str], shared_options: Values) -> Values:
    """Return the task and split for all rows, if any of `names` is a RecBole model.

    RecBole's model types have different defaults, and one table needs one protocol.
    """
    built_in_names = [name for name in names if name in RECBOLE_MODELS]
    if not built_in_names:
        return {}
    strictest = min(built_in_names, key=lambda name: RECBOLE_MODELS[name].kind != "sequential")
    row_options = {"model": strictest, "base_model": strictest}
    settings = resolve(
        select_supported_options(
            row_options | {"dataset": shared_options.get("dataset")}, shared_options
        )
        | row_options
    )
    keys = ["task"] if settings.pretrained_run else ["task", "eval_args", "repeatable"]
    return {name: settings[name] for name in keys}


def _parse_row(row: str | dict[str, Any]) -> tuple[str, Values]:
    row_options = read_user_options(**({"model": row} if isinstance(row, str) else row))
    name = row_options.pop("label", None)
    row_options["model"] = resolve_model_name(
        row_options.get("model"), "model", METHODS | BASE_MODELS
    )
    if row_options.get("base_model"):
        row_options["base_model"] = resolve_model_name(
            row_options["base_model"], "base_model", BASE_MODELS
        )
    name = str(name or row_options["model"])
    if name in BASE_MODELS and row_options != {"model": name}:
        raise InputError(f"A row with its own options needs a label other than '{name}'.")
    return name, row_options
