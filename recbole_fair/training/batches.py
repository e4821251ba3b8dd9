"""The batches of one epoch."""

from collections.abc import Iterable

import torch

from recbole_fair.config.settings import Settings
from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import count_batches
from recbole_fair.methods.schedule import Stage
from recbole_fair.scoring.batches import batches_of, drawn_batches
from recbole_fair.scoring.tasks import Task


def batches_per_epoch(stage: Stage, rows: Rows, settings: Settings) -> int:
    return stage.sampled[0] if stage.sampled else count_batches(len(rows), settings)


def epoch_batches(stage: Stage, rows: Rows, task: Task, settings: Settings) -> Iterable[Rows]:
    device, n_batches = rows.users.device, batches_per_epoch(stage, rows, settings)
    if not stage.sampled:
        arrange = torch.randperm if settings.shuffle else torch.arange
        return batches_of(rows, task, arrange(len(rows), device=device).tensor_split(n_batches))
    if stage.draw:
        return batches_of(rows, task, stage.draw(*stage.sampled).to(device))
    return drawn_batches(rows, task, *stage.sampled)
