"""Trains one of RecBole's models with its own trainer class, an epoch at a time."""

import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.data.utils import get_dataloader
from recbole.sampler import KGSampler, RepeatableSampler
from recbole.trainer import Trainer
from recbole.trainer.trainer import AbstractTrainer
from recbole.utils import ModelType, get_trainer
from torch import Tensor
from tqdm import trange

from recbole_fair.errors import InputError, wrap_recbole_errors
from recbole_fair.integrations.recbole.core.checkpoint import read_recbole_checkpoint
from recbole_fair.integrations.recbole.core.model_config import RecBoleModelConfig
from recbole_fair.integrations.recbole.models.extra_state import (
    find_changed_state,
    from_tensors,
    set_untracked_state,
    to_tensors,
)
from recbole_fair.integrations.recbole.models.stages import build_net
from recbole_fair.integrations.recbole.settings.catalog import STAGES, Stages
from recbole_fair.nn.negatives import NegativeSampler
from recbole_fair.nn.optimiser_state import named_state, restore_state

_LOOSE = "loose"
_READ_FROM_CONFIG = (
    "learner",
    "learning_rate",
    "weight_decay",
    "clip_grad_norm",
    "device",
    "enable_amp",
)


class _TrainerMixin(Trainer):
    """RecBole's own constructor leaves log directories in the working directory."""

    def __init__(self, config: RecBoleModelConfig, model: torch.nn.Module) -> None:
        AbstractTrainer.__init__(self, config, model)
        self.__dict__.update({name: config[name] for name in _READ_FROM_CONFIG})
        self.logger, self.gpu_available = logging.getLogger("recbole_fair"), False
        self.enable_scaler = self.device.type == "cuda" and config["enable_scaler"]
        self.optimizer = self._build_optimizer()

    def _build_optimizer(self, **options: Any) -> torch.optim.Optimizer:
        optimiser = super()._build_optimizer(**options)
        for group in optimiser.param_groups if isinstance(optimiser, torch.optim.Adam) else ():
            # The same steps, in one pass over the weights.
            group["fused"] = all(weight.is_floating_point() for weight in group["params"])
        return optimiser


class _NegativeSampler:
    """Draws as RecBole's Sampler does, without its Python set for each user."""

    def __init__(self, train: Any, sampling: Mapping[str, Any]) -> None:
        users, items = train.inter_feat[train.uid_field], train.inter_feat[train.iid_field]
        power = sampling["alpha"] if sampling["distribution"] == "popularity" else 0.0
        self.sampler = NegativeSampler(users, items, (train.user_num, train.item_num), power)

    def sample_by_user_ids(self, users: np.ndarray, _: np.ndarray, count: int) -> Tensor:
        return self.sampler.draw(torch.from_numpy(users), count).flatten()


class RecBoleTraining:
    def __init__(
        self,
        config: RecBoleModelConfig,
        train: Any,
        net: Any,
        validate: Callable[[Any], float],
        untrained: Mapping[str, int],
    ) -> None:
        """`validate` gives a net's validation score, of which more is better.

        `untrained` has the checksums of its loose state as it was built. Training moves some of it,
        such as an annealing step, so a resumed run needs that too.
        """
        self.config, self.train, self.net, self.validate = config, train, net, validate
        self.epochs: int = 1 if config["MODEL_TYPE"] == ModelType.TRADITIONAL else config["epochs"]
        self._untrained = untrained
        self._has_clusters = False

    def run_epoch(self, number: int) -> dict[str, float]:
        with wrap_recbole_errors(f"RecBole could not train {self.config['base_model']}"):
            if number == 0 and (stages := STAGES.get(self.config["model"])):
                self._start_from_earlier_stages(stages)
            return {"loss/task": self._run_trainer_epoch(number)}

    def _run_trainer_epoch(self, number: int) -> float:
        # NCL's clusters are not saved, so a resumed run needs them made again.
        if (step := self.config["m_step"]) and (number % step == 0 or not self._has_clusters):
            self.net.e_step()
            self._has_clusters = True
        loader = self._loader
        for part in (loader, *vars(loader).values()):
            if isinstance(part, torch.utils.data.DataLoader):
                # From the epoch's seed, so that a resumed run permutations as an unbroken one.
                part.generator.manual_seed(int(torch.randint(2**62, ())))
        with warnings.catch_warnings():
            # RecBole's use of torch is nothing that our user can change.
            warnings.simplefilter("ignore", FutureWarning)
            losses = self._trainer._train_epoch(loader, number)
        return float(np.sum(losses)) / len(loader)

    def _start_from_earlier_stages(self, stages: Stages) -> None:
        config, stage = self.config, self.config[stages.key]
        if stages.only_pretrains(stage):
            raise InputError(
                f"{stages.key}={stage} only pretrains {config['model']}, which leaves it unfit to "
                f"recommend. Leave {stages.key} out, and every stage is trained in turn."
            )
        weights = None
        if stages.before(stage) and (file := config[stages.file_key]):
            weights = read_recbole_checkpoint(Path(file), "state_dict")["state_dict"]
        for earlier in () if weights else stages.before(stage):
            net = build_net(config, self.train, earlier, weights)
            training = RecBoleTraining(config, self.train, net, self.validate, {})
            weights = training._train_stage(earlier, stops_early=stages.each_is_usable)
        if weights:
            self.net.load_state_dict(weights)

    def _train_stage(self, name: str, stops_early: bool) -> dict[str, Tensor]:
        """Gives the weights of its best epoch, or of its last if there is no validation set."""
        epochs = min(self.epochs, self.config["pretrain_epochs"] or self.epochs)
        best_score, best_epoch, weights = -math.inf, 0, {}
        for number in trange(epochs, desc=name, disable=not self.config["show_progress"]):
            self._run_trainer_epoch(number)
            if (score := self.validate(self.net) if stops_early else 0.0) >= best_score:
                best_score, best_epoch, weights = score, number, deepcopy(self.net.state_dict())
            elif number - best_epoch > self.config["stopping_step"]:
                break
        return weights

    def state(self) -> dict[str, Tensor]:
        parts = {name: named_state(optimiser) for name, optimiser in self._get_optimizers().items()}
        parts[_LOOSE] = to_tensors(find_changed_state(self._untrained, self.net))
        return {
            f"{name}/{key}": tensor for name, part in parts.items() for key, tensor in part.items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            name, _, inner = key.partition("/")
            parts[name][inner] = tensor
        for name, optimiser in self._get_optimizers().items():
            restore_state(optimiser, parts[name])
        loose = from_tensors(parts[_LOOSE], self.config["device"])
        set_untracked_state(self.net, {k: v for k, v in loose.items() if k in self._untrained})

    def _get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """A trainer with several points `optimizer` at each of them in turn."""
        several = {
            n: optimizer
            for n, optimizer in vars(self._trainer).items()
            if n.startswith("optimizer_")
        }
        return several or {"optimizer": self._trainer.optimizer}

    @cached_property
    def _trainer(self) -> Any:
        own = get_trainer(self.config["MODEL_TYPE"], self.config["model"])
        kind = _TrainerMixin if own is Trainer else type(own.__name__, (own, _TrainerMixin), {})
        return kind(self.config, self.net)

    @cached_property
    def _loader(self) -> Any:
        config, train, sampling = self.config, self.train, self.config["train_neg_sample_args"]
        how = sampling["distribution"], sampling["alpha"]
        samplers: list[Any] = [None]
        if sampling["distribution"] != "none" and config["repeatable"]:
            samplers = [RepeatableSampler("train", train, *how).set_phase("train")]
        elif sampling["distribution"] != "none":
            samplers = [_NegativeSampler(train, sampling)]
        if config["MODEL_TYPE"] == ModelType.KNOWLEDGE:
            samplers.append(KGSampler(train, *how))
        loader = get_dataloader(config, "train")(config, train, *samplers, config["shuffle"])
        if sampling["dynamic"]:
            loader.get_model(self.net)
        return loader
