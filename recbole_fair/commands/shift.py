"""`shift`: write test sets with shifted group distributions as atomic files."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recbole_fair.config.layers import read_user_options, resolve
from recbole_fair.config.settings import Settings
from recbole_fair.data.shifts import build_distributions
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic
from recbole_fair.metrics.sampler import shifted_sets
from recbole_fair.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from recbole_fair.datasets.dataset import FairDataset


def shift(dataset: str | None = None, draw: int = 1, **options: Any) -> list[Path]:
    """Write one directory for each attribute and distribution, and return their paths.

    Each holds replicate number `draw`, from 1, of those that a run with the same seed is tested on.
    """
    user_options: dict[str, Any] = {"model": "DMF"} | read_user_options(dataset=dataset, **options)
    settings = resolve(user_options)
    if not isinstance(draw, int) or not 1 <= draw <= settings["shift_draws"]:
        raise InputError(f"draw must be from 1 to {settings['shift_draws']} (shift_draws).")
    output = OutputDirectory.from_options(
        settings["output_dir"], settings["checkpoint_dir"], f"shift-{settings['dataset']}"
    )
    from recbole_fair.integrations.recbole.core.config import FairConfig
    from recbole_fair.integrations.recbole.data.dataset import open_dataset

    test_split = open_dataset(FairConfig(**user_options)).build()[2]
    if not len(test_split):
        raise InputError("eval_args gives no test rows to shift. Choose a split that has some.")
    paths = []
    with output.write(test_split.private_files) as directory:
        for attribute, distribution, users, labels in _sample_users(test_split, settings, draw):
            name = re.sub(r"[^\w.-]", "_", f"{settings['dataset']}-{attribute}-{distribution}")
            while (directory / name).exists():
                # Distinct attributes, such as a/b and a*b, can give the same name.
                name += "_"
            _write_test_set(directory / name, test_split, users, attribute, labels)
            paths.append(output.path / name)
    return paths


def _sample_users(
    test_split: FairDataset, settings: Settings, draw: int
) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield an attribute, a distribution's name, user indices and those users' group labels."""
    has_rows = np.bincount(test_split.rows().users.numpy(), minlength=test_split.user_num) > 0
    for attribute, groups in test_split.attributes.items():
        codes = np.where(has_rows, groups.codes, -1)
        samples = {"true": (np.flatnonzero(codes >= 0), codes[codes >= 0])}
        distributions = build_distributions(attribute, test_split.user_groups, settings)
        for name, distribution in distributions.items():
            mode, seed = settings["shift_mode"], settings["seed"]
            replicates = shifted_sets(name, distribution, codes, mode, seed)
            samples[name] = next(islice(replicates, draw - 1, None))
        for name, (users, sampled_codes) in samples.items():
            yield attribute, name, users, np.array(groups.names)[sampled_codes]


def _write_test_set(
    directory: Path, test_split: FairDataset, users: np.ndarray, attribute: str, labels: np.ndarray
) -> None:
    """Write the .inter and .user files of `users`, whose values of `attribute` are `labels`.

    A user who is sampled again gets the id `id#2`, because a .user file has one row for each id.
    """
    user_table = pd.DataFrame({"index": users, "original_id": test_split.user_tokens[users]})
    occurrence = user_table.groupby("index").cumcount() + 1
    suffixed_ids = user_table["original_id"] + "#" + occurrence.astype(str)
    user_table["id"] = user_table["original_id"].where(occurrence == 1, suffixed_ids)
    id_header, rows = f"{test_split.uid_field}:token", test_split.rows()
    float_columns = {
        f"{field}:float": test_split.inter_feat[field].numpy()
        for field in test_split.inter_feat
        if field in test_split.float_like_fields and field in test_split.non_seq_fields
    }
    interactions = pd.DataFrame(
        {
            "index": rows.users.numpy(),
            f"{test_split.iid_field}:token": test_split.item_tokens[rows.items.numpy()],
            **float_columns,
        }
    )
    interactions = user_table[["id", "index"]].merge(interactions).drop(columns="index")
    directory.mkdir()
    write_atomic(
        directory / f"{directory.name}.inter", interactions.rename(columns={"id": id_header})
    )
    user_columns = {
        id_header: user_table["id"],
        f"{attribute}:token": labels,
        f"original_{id_header}": user_table["original_id"],
    }
    write_atomic(directory / f"{directory.name}.user", pd.DataFrame(user_columns))
