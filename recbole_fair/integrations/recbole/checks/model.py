"""What a run of one of RecBole's own models must check, and must tell its reader."""

from collections.abc import Iterator
from pathlib import Path

from recbole_fair.config.script_checkpoint import is_recbole_checkpoint
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.checks.split import load_verified_checkpoint
from recbole_fair.integrations.recbole.models.evaluation import Evaluation
from recbole_fair.integrations.recbole.models.model import RecBoleBackbone
from recbole_fair.io.atomic.columns import list_attribute_columns
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.methods.base import Recommender
from recbole_fair.nn.layers import evaluating


def check_checkpoint_split(model: Recommender, data: FairDataset) -> None:
    recbole_model, path = (
        (model.plain() or model).backbone,
        Path(model.settings.pretrained_run or ""),
    )
    if isinstance(recbole_model, RecBoleBackbone) and is_recbole_checkpoint(path):
        with evaluating(recbole_model):
            load_verified_checkpoint(recbole_model, path, data)


def add_pooled_metrics(model: Recommender, test: FairDataset, metrics: MetricValues) -> None:
    """Beside GAUC among sampled items, the AUC and log loss that RecBole reports, as for DIN."""
    recbole_model, mode = model.backbone, model.settings.eval_args["mode"]["test"]
    if (
        not isinstance(recbole_model, RecBoleBackbone)
        or model.is_method
        or model.settings.task != "ranking"
    ):
        return
    if mode != "full" and MetricKey("gauc") in metrics:
        evaluation = Evaluation(recbole_model, test, mode, ["auc", "logloss"])
        with evaluating(recbole_model):
            collected = evaluation.collect()
        scores = collected["rec.score"]
        for name, value in evaluation.figures(collected).items():
            if name == "auc" or scores.equal(scores.clamp(0, 1)):
                metrics.add(MetricKey(name), value)


def describe_recbole_model(model: Recommender, test: FairDataset) -> Iterator[str]:
    if not isinstance(recbole_model := model.backbone, RecBoleBackbone):
        return
    if defect := getattr(recbole_model.net, "known_defect", None):
        yield f"{defect}. This model keeps that defect (repair_model=false); a new run repairs it."
    features = recbole_model.train_view.user_feat or ()
    read = [name for name in list_attribute_columns(model.settings) if name in features]
    if read and recbole_model.reads_user_features:
        features = " and ".join(read)
        yield f"{recbole_model.name} is given {features} as a feature, for hidden users too."
    users = test.rows().users
    if (
        recbole_model.follows_history
        and model.settings.task == "ranking"
        and users.bincount().max() > 1
    ):
        yield (
            "Each user gets one list, from the history before their first test row, and it is "
            "evaluated on all of those rows. RecBole makes a new list for each row."
        )
