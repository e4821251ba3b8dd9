"""Runs each case of the JSON in `sys.argv[1]` on the pretend GPU, into a folder of its name."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import pretend_gpu
import pytest
import torch

import recbole_fair
from recbole_fair.integrations.recbole.core import config
from recbole_fair.metrics.probes import remembering
from recbole_fair.nn.descent import descend
from recbole_fair.postprocessing.filters import fitting
from recbole_fair.training import trainer

waits_in_steps = []


def watched_descent(optimisers, batches, *rest):
    return descend(optimisers, watched(iter(batches)), *rest)


def watched(batches):
    # An epoch may wait once, and its first step may set something up.
    yield next(batches)
    pretend_gpu.waits.clear()
    yield from batches
    waits_in_steps.extend(pretend_gpu.waits)


with (
    pretend_gpu.Constructors(),
    pretend_gpu.Factories(),
    remembering({}),
    patch.object(config, "_select_device", return_value=pretend_gpu.DEVICE),
    patch.object(trainer, "descend", watched_descent),
    patch.object(fitting, "descend", watched_descent),
    patch("recbole_fair.runs.result_files.build_result_page"),
):
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2) + torch.ones(2, device=pretend_gpu.DEVICE)
    # CUDA runs convolutions in TF32, so DIN's attention must use none there.
    patch("torch.nn.functional.conv2d", side_effect=AssertionError("a convolution")).start()
    for name, options in json.loads(sys.argv[1]).items():
        waits_in_steps.clear()
        recbole_fair.run(output_dir=name, **options)
        recbole_fair.recommend(name, output_path=f"{name}.parquet")
        Path(f"{name}.waits").write_text(json.dumps(waits_in_steps))
