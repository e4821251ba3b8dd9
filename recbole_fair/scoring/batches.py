"""Batches of training rows, with whatever their task adds to them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from recbole_fair.data.rows import Rows, find_distinct
from recbole_fair.scoring.tasks import Task


def batches_of(rows: Rows, task: Task, numbers: Iterable[Tensor]) -> Iterable[Rows]:
    batches = (task.training_rows(rows[chosen]) for chosen in numbers)
    if rows.users.device.type == "cpu":
        return batches
    find_distinct(all_batches := list(batches))
    return all_batches


def drawn_batches(rows: Rows, task: Task, n_batches: int, size: int) -> Iterable[Rows]:
    shape = n_batches, min(size, len(rows))
    return batches_of(rows, task, torch.randint(len(rows), shape, device=rows.users.device))
