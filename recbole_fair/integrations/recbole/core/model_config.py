"""The Config that one of RecBole's own models, and its trainer and data loaders, are given."""

from typing import Any

from recbole.config import Config
from recbole.utils import InputType

from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS

_NEGATIVES = {
    "distribution": "uniform",
    "sample_num": 1,
    "alpha": 1.0,
    "dynamic": False,
    "candidate_num": 0,
}


class RecBoleModelConfig(Config):
    def __init__(self, fair_config: FairConfig) -> None:
        settings = fair_config.settings
        recbole_model = RECBOLE_MODELS[settings.base_model]
        self.model, self.model_class, self.dataset = (
            recbole_model.name,
            recbole_model.load(),
            settings.dataset,
        )
        self._init_parameters_category()
        # The only option that a model of RecBole's passes to `eval`.
        if settings.get("teacher", "CIN") not in ("CIN", "CrossNet"):
            raise InputError(f"teacher is CIN or CrossNet, not {settings['teacher']!r}.")
        input_type = _get_input_type(self.model_class, settings.get("loss_type"))
        self.uses_softmax = recbole_model.kind == "sequential" and settings.get("loss_type") == "CE"
        draws = input_type == InputType.PAIRWISE or (
            settings.task == "ranking" and not self.uses_softmax
        )
        negatives = _NEGATIVES | (settings.train_neg_sample_args or {}) if draws else None
        self.final_config_dict = fair_config.final_config_dict | {
            "model": recbole_model.name,
            "MODEL_TYPE": self.model_class.type,
            "MODEL_INPUT_TYPE": input_type,
            "train_neg_sample_args": negatives,
        }
        self._set_train_neg_sample_args()


def _get_input_type(model_class: Any, loss_type: object) -> InputType:
    if hasattr(model_class, "input_type"):
        return model_class.input_type
    if loss_type not in ("CE", "BPR"):
        raise InputError(f"loss_type is CE or BPR, not {loss_type!r}.")
    return InputType.POINTWISE if loss_type == "CE" else InputType.PAIRWISE
