"""Generated data with a known pattern. `python tests/planted.py` rewrites dataset_atomic/tiny."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd


def planted(n_users=120, n_items=40, per_user=15, generosity=0.6, taste=1.0, seed=0):
    """Women rate `generosity` higher, and `taste` moves them along the first latent factor.

    Age and region are noise.
    """
    rng = np.random.default_rng(seed)
    female = rng.random(n_users) < 0.4
    users = rng.normal(size=(n_users, 3))
    users[:, 0] = 0.5 * users[:, 0] + taste * (2 * female - 1)
    items = rng.normal(size=(n_items, 3))
    quality = rng.normal(size=n_items)
    user = np.repeat(np.arange(n_users), per_user)
    appeal = 0.6 * users @ items.T + 0.5 * quality + rng.gumbel(size=(n_users, n_items))
    item = rng.permuted(np.argsort(-appeal)[:, :per_user], axis=1).ravel()
    rating = 2.6 + 0.45 * (users[user] * items[item]).sum(1) + 0.7 * quality[item]
    rating += generosity * female[user] + rng.normal(scale=0.3, size=len(user))
    inter = {
        "user_id:token": [f"{u + 1:03}" for u in user],
        "item_id:token": [f"i{i + 1}" for i in item],
        "rating:float": rating.round().clip(1, 5).astype(int),
        "timestamp:float": 1_700_000_000 + np.arange(len(user)),
    }
    people = {
        "user_id:token": [f"{u + 1:03}" for u in range(n_users)],
        "gender:token": np.where(female, "F", "M"),
        "age:float": rng.integers(18, 70, n_users),
        "region:token": rng.choice(["EU", "NA", "SA"], n_users),
    }
    return pd.DataFrame(inter), pd.DataFrame(people)


def clicks(n_users=3000, n_items=60, per_user=10, seed=0):
    """Few rows a user. Women click more and have a taste of their own, but are hard to tell."""
    rng = np.random.default_rng(seed)
    female = rng.random(n_users) < 0.45
    users, items = rng.normal(size=(n_users, 4)), rng.normal(size=(n_items, 4))
    users[:, 0] += 1.2 * female
    user = np.repeat(np.arange(n_users), per_user)
    item = rng.random((n_users, n_items)).argsort()[:, :per_user].ravel()
    logits = 0.5 * (users[user, :3] * items[item, :3]).sum(1) + 0.7 * items[item, 3]
    logits += (0.5 * users[:, 3] + 0.7 * (female - 0.5))[user]
    label = (logits > rng.logistic(size=len(user))).astype(int)
    inter = {"user_id:token": user, "item_id:token": item, "label:float": label}
    people = {"user_id:token": np.arange(n_users), "gender:token": np.where(female, "F", "M")}
    return pd.DataFrame(inter), pd.DataFrame(people)


def write(data_path, name, inter, users, items=None):
    directory = Path(data_path) / name
    directory.mkdir(parents=True, exist_ok=True)
    for suffix, table in {"inter": inter, "user": users, "item": items}.items():
        if table is not None:
            table.to_csv(directory / f"{name}.{suffix}", sep="\t", index=False)
    return directory


def write_with_features(data_path, name="featured", **shape):
    """With all that any of RecBole's models reads: item classes, a graph and its vectors."""
    rng = np.random.default_rng(0)
    inter, users = planted(**{"n_users": 150, "n_items": 130, "per_user": 12} | shape)
    ids = inter["item_id:token"].unique()
    inter["hour:token"] = rng.choice(["early", "late"], len(inter))
    classes = [" ".join(rng.choice(list("abcde"), rng.integers(3), False)) for _ in ids]
    items = {"item_id:token": ids, "class:token_seq": classes, "price:float": rng.random(len(ids))}
    directory = write(data_path, name, inter, users, pd.DataFrame(items))

    def vectors(count):
        return [" ".join(map(str, row)) for row in rng.normal(size=(count, 64)).round(2)]

    heads, tails = [f"e{item}" for item in ids], [f"t{n}" for n in range(12)]
    relations = ["by", "about", "from"]
    for suffix, columns in {
        "link": {"item_id:token": ids, "entity_id:token": heads},
        "kg": {
            "head_id:token": np.repeat(heads, 3),
            "relation_id:token": relations * len(ids),
            "tail_id:token": rng.choice(tails, 3 * len(ids)),
        },
        "ent": {"ent_id:token": heads, "ent_emb:float_seq": vectors(len(heads))},
        "rel": {"rel_id:token": relations, "rel_emb:float_seq": vectors(3)},
    }.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.{suffix}", sep="\t", index=False)
    return {"dataset": name, "data_path": str(data_path), "sensitive_attributes": ["gender"]}


def make_archive(path, last_line=""):
    """Made-up rows in GroupLens's layout."""
    ratings = [
        f"{u}::{i}::{(u + i) % 5 + 1}::{978300000 + i}\n" for u in range(1, 43) for i in range(1, 6)
    ]
    users = [f"{u}::{'FM'[u % 2]}::25::{u % 21}::0{u:04}\n" for u in range(1, 43)]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "".join(ratings) + last_line)
        archive.writestr("ml-1m/users.dat", "".join(users))
        archive.writestr("ml-1m/movies.dat", "1::Café: Two (1995)::Drama|War\n".encode("latin-1"))
    return path


if __name__ == "__main__":
    write(Path(__file__).parents[1] / "dataset_atomic", "tiny", *planted())
