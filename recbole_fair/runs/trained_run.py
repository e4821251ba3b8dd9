"""What `load` returns."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_fair.config.schema import Values
from recbole_fair.config.script_checkpoint import is_recbole_checkpoint
from recbole_fair.config.stored import CHECKPOINT
from recbole_fair.data.ids import PADDING_INDEX, IdMap, argsort_ids
from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import PHASES
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.measure.catalogue import USUAL, is_accuracy, select_run_metrics
from recbole_fair.measure.declared.score_gaps import DeltaDP
from recbole_fair.measure.engine import measure
from recbole_fair.nn.lists import top_k
from recbole_fair.runs.experiment import Experiment
from recbole_fair.runs.tables import per_user_table
from recbole_fair.scoring.candidates import seen_before
from recbole_fair.scoring.of_model import evidence_of
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.storage.splits import read_split


class TrainedRun:
    """Ids go in and come out as the user's own strings."""

    def __init__(
        self,
        folder: Path,
        settings: Values,
        result: dict[str, Any] | None,
        prepared: FairDataset | None = None,
    ) -> None:
        self.folder, self._result = folder, result
        stored_split = read_split(folder) if prepared is None else None
        self.experiment = Experiment(FairConfig(**settings), prepared, stored_split)
        if is_recbole_checkpoint(folder):
            self.experiment.take_pretrained()
        else:
            checkpoint_path = folder if folder.is_file() else folder / CHECKPOINT
            self.experiment.trainer.resume_checkpoint(checkpoint_path)
            self.experiment.checkpoint_path = checkpoint_path
        self.config, self.model = self.experiment.config, self.experiment.model.eval()
        self._data = self.experiment.train_split
        self._snapshot = Snapshot(self.model, "end")

    @property
    def result(self) -> dict[str, Any]:
        """What result.json holds. A checkpoint of RecBole's is measured when this is first read."""
        if self._result is None:
            self._result = self.experiment.result()
        return self._result

    def predict(self, user_ids: Iterable[Any], item_ids: Iterable[Any]) -> np.ndarray:
        """One score per pair. DIN sees a user's training history; RecBole's models, all of it."""
        users = _encode_ids(user_ids, self._data.user_map, "user")
        items = _encode_ids(item_ids, self._data.item_map, "item")
        if len(users) != len(items):
            raise InputError(f"There are {len(users)} users but {len(items)} items. Give pairs.")
        return self.model.task.output(self._snapshot.raw(Rows(users, items))).cpu().numpy()

    def recommend(self, user_ids: Iterable[Any] | None = None, k: int = 10) -> pd.DataFrame:
        """The best k items that each user has not seen in any split; all users by default."""
        data = self._data
        if not isinstance(k, int) or k < 1:
            raise InputError(f"k must be a whole number from 1, not {k!r}.")
        users = torch.from_numpy(1 + argsort_ids(data.user_tokens[1:]))
        if user_ids is not None:
            users = _encode_ids(user_ids, data.user_map, "user")
        seen = seen_before(data, PHASES)
        best, raw = top_k(self._snapshot.every_item, users, seen, min(k, data.item_num))
        scores, items = self.model.task.output(raw).cpu().numpy(), best.cpu().numpy()
        rows, places = items.nonzero()
        return pd.DataFrame(
            {
                "user_id": data.user_tokens[users.numpy()[rows]],
                "rank": places + 1,
                "item_id": data.item_tokens[items[rows, places]],
                "score": scores[rows, places],
            }
        )

    def per_user(self) -> pd.DataFrame:
        """Each tested user's own accuracy, indexed by id."""
        settings, split = self.experiment.settings, self.experiment.test_split
        names = [USUAL, *settings.metrics]
        suiting = select_run_metrics(names, settings.task, settings, is_test=True)
        metrics = [one for one in suiting if is_accuracy(one) or one is DeltaDP]
        snapshot = Snapshot.unlearnt(self.model, split) or Snapshot(self.model, "test")
        evidence = evidence_of(snapshot, split, metrics, settings)
        return per_user_table(evidence, measure(evidence, metrics, settings), split.user_tokens)

    def user_vectors(self) -> pd.DataFrame:
        """The user vectors that scoring uses, indexed by id."""
        return _build_vector_table(
            self._snapshot.exported_tables()[0], self._data.user_tokens, "user_id"
        )

    def item_vectors(self) -> pd.DataFrame:
        """The item vectors that scoring uses, indexed by id."""
        return _build_vector_table(
            self._snapshot.exported_tables()[1], self._data.item_tokens, "item_id"
        )


def _build_vector_table(vectors: torch.Tensor, tokens: np.ndarray, name: str) -> pd.DataFrame:
    return pd.DataFrame(vectors[1:].cpu().numpy(), pd.Index(tokens[1:], name=name), copy=True)


def _encode_ids(ids: Iterable[Any], id_map: IdMap, role: str) -> torch.Tensor:
    """Return the index of each of `ids`, or of one id. Raise `InputError` for an unknown id."""
    values = [ids] if isinstance(ids, str | int | np.integer) else list(ids)
    # A token of an atomic file is not normalized, so an exact match comes first.
    indices = id_map.encode(pd.Index([str(value) for value in values], dtype=str))
    if len(unknown := np.flatnonzero(indices == PADDING_INDEX)):
        indices[unknown] = id_map.encode_values(values[index] for index in unknown)
    if (indices == PADDING_INDEX).any():
        raise InputError(
            f"The {role} '{values[indices.argmin()]}' is not in the data. "
            f"Its {role} ids look like {', '.join(map(repr, id_map.tokens[:3]))}."
        )
    return torch.from_numpy(indices)
