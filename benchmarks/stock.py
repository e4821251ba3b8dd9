"""Times stock RecBole: `python benchmarks/stock.py MODEL DATA_PATH DATASET`, as one JSON line.

Only what would otherwise crash is patched. The click protocol is used, with no negative sampling,
so an epoch is one pass over the training rows (LightGCN's BPR needs one negative for each).
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

# Longer epochs are extrapolated from this many seconds of steps.
SECONDS_OF_STEPS = 15
DIN_SHAPE = {"embedding_size": 32, "mlp_hidden_size": [80, 40]}


def main(model_name: str, data_path: str, dataset_name: str) -> None:
    warnings.simplefilter("ignore")
    sys.argv = sys.argv[:1]
    np.float = float
    scipy.sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.utils import get_model

    Config.compatibility_settings = lambda _: None
    settings = {
        "data_path": str(Path(data_path).absolute()),
        "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]},
        "threshold": {"rating": 4},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "labeled"},
        "metrics": ["AUC"],
        "valid_metric": "AUC",
        "use_gpu": False,
        "gpu_id": "",
        **({} if model_name == "LightGCN" else {"train_neg_sample_args": None}),
        **(DIN_SHAPE if model_name == "DIN" else {}),
    }
    config = Config(model_name, dataset_name, config_dict=settings)
    started = time.perf_counter()
    train, _, _ = data_preparation(config, create_dataset(config))
    loading = time.perf_counter() - started
    model = get_model(model_name)(config, train.dataset)
    # RecBole leaves this on after importing a sequential model, which would slow it.
    torch.autograd.set_detect_anomaly(False)
    optimiser = torch.optim.Adam(model.parameters())
    started, steps = time.perf_counter(), 0
    for batch in train:
        optimiser.zero_grad()
        model.calculate_loss(batch).backward()
        optimiser.step()
        steps += 1
        if time.perf_counter() - started > SECONDS_OF_STEPS:
            break
    epoch = (time.perf_counter() - started) * len(train) / steps
    print(json.dumps({"loading": loading, "epoch": epoch}))


if __name__ == "__main__":
    main(*sys.argv[1:])
