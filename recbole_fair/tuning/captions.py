"""The sentences of a comparison's caption on its protocol and its tuning."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fair.config.schema import Values
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.permutation import ALPHA
from recbole_fair.report.comparison import MARK, Cell
from recbole_fair.storage.run_files import read_config
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives
from recbole_fair.tuning.comparison_plan import CompareOptions, PlannedRun, TunedSettings


def describe_protocol(
    finished: Sequence[tuple[PlannedRun, Path]], options: CompareOptions, tested: list[Cell]
) -> list[str]:
    """Return sentences on the data and seeds of `finished`, and on the tests of `tested`."""
    seeds = sorted({entry.settings.seed for entry, _ in finished})
    reference_name = options.reference or "the base model"
    seed_description = f"seed {seeds[0]}"
    if len(seeds) > 1:
        seed_description = (
            f"the mean ± the standard deviation over seeds {', '.join(map(str, seeds))}"
        )
    attributes: dict[str, dict[str, None]] = {}
    splits: dict[str, str] = {}
    for entry, directory in finished:
        dataset = entry.dataset or finished[0][0].settings.dataset
        attributes.setdefault(dataset, {}).update(
            dict.fromkeys(entry.settings.sensitive_attributes or [])
        )
        if dataset not in splits:
            splits[dataset] = describe_split(read_config(directory))
    subjects = (f"for {', '.join(names)} on {dataset}" for dataset, names in attributes.items())
    split_sentences = list(set(splits.values()))
    if len(split_sentences) > 1:
        split_sentences = [f"{dataset}: {sentence}" for dataset, sentence in splits.items()]
    sentences = [
        f"Test metrics {' and '.join(subjects)}: {seed_description}.",
        *split_sentences,
        f"The best in each column{' of each data set' if options.datasets else ''} is bold.",
    ]
    if tested:
        sentences.append(
            f"{MARK} marks a difference from {reference_name} at p < {ALPHA}, after Holm's "
            f"correction for {len(tested)} tests. Accuracy and fairness are tested alike, by a "
            "paired bootstrap over users that holds the trained models fixed."
        )
    if any(cell.test_unit == "seeds" for cell in tested):
        sentences.append(
            "Metrics that belong to no user, such as coverage, get a t-test over seeds."
        )
    return sentences


def describe_split(stored: Values) -> str:
    """Return a sentence on the split of a run whose config.yaml holds `stored`."""
    eval_args, task = stored["eval_args"], stored["task"]
    ((kind, split_value),) = eval_args["split"].items()
    is_temporal = eval_args["order"] == "TO"
    if stored.get("benchmark_filename"):
        description = "The data set's own files give the split"
    elif kind == "LS":
        description = (
            f"Each user's {'last' if is_temporal else 'randomly chosen'} rows are held out"
        )
    else:
        shares = ":".join(f"{share:g}" for share in split_value)
        scope = "Each user's rows" if kind == "RS" and eval_args["group_by"] == "user" else "Rows"
        order = "in time order" if is_temporal or kind == "TS" else "at random"
        description = f"{scope} are split {shares} {order}"
    mode = eval_args["mode"]["test"] if isinstance(eval_args["mode"], dict) else eval_args["mode"]
    if task != "ranking":
        return f"{description}."
    ranked_items = "all items" if mode == "full" else f"sampled items ({mode})"
    return f"{description}, and {ranked_items} are ranked."


def describe_tuning(
    options: CompareOptions, objectives: ComparisonObjectives, tuned: TunedSettings
) -> list[str]:
    """Return sentences on how the trials of `options` selected `tuned`."""
    if not options.trials:
        return []
    accuracy, fairness = (
        format_metric_label(MetricKey.parse(k)[0])
        for k in (objectives.accuracy, objectives.valid_fairness)
    )
    seeds = sorted(set(tuned.tuning_seeds.values()))
    seed_description = (
        f"seed {seeds[0]}" if len(seeds) == 1 else f"each of seeds {', '.join(map(str, seeds))}"
    )
    return [
        f"Every row with hyperparameters to tune had up to {options.trials} trials on the "
        f"validation rows of {seed_description}: base models for the best {accuracy}, and methods "
        f"for the lowest {fairness} within {100 * options.tuning_loss:g}% of their base model's "
        f"{accuracy}. A method with no trial within that takes its most accurate.",
        *_describe_shared_tuning(tuned),
    ]


def _describe_shared_tuning(tuned: TunedSettings) -> list[str]:
    return [
        f"An earlier release ran seed {seed} with the hyperparameters chosen on seed {other}, "
        f"whose validation rows can be test rows of seed {seed}. Its metrics may be optimistic. "
        "Compare again in a new output_dir, where each seed is tuned on its own."
        for seed, other in tuned.tuning_seeds.items()
        if seed != other
    ]
