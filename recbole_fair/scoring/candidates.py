"""Which items a split has its users rank."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.metrics.sampler import seed_for
from recbole_fair.nn.lists import SCORES_PER_CHUNK, Pairs, ScoredCandidates
from recbole_fair.nn.negatives import NegativeSampler
from recbole_fair.scoring.snapshot import Snapshot

# A pair counts this many times towards max_ranked_pairs if its score is not a dot product.
_NETWORK_COST = 100


def check_ranking_cost(snapshot: Snapshot) -> None:
    """Refuses, before training, a full ranking that would take hours each time."""
    model = snapshot.model
    modes, most = model.settings.eval_args["mode"].values(), model.settings.max_ranked_pairs
    if most is None or "full" not in modes:
        return
    pairs = (model.n_users - 1) * (model.n_items - 1)
    allowed = most // (1 if snapshot.is_dot_product else _NETWORK_COST)
    if pairs > allowed:
        raise InputError(
            f"A full ranking scores {pairs:,} pairs, and the limit for this model is {allowed:,}. "
            "Rank a sample with --eval_args='{mode: uni100}', or raise max_ranked_pairs."
        )


def liked_rows(split: FairDataset) -> Rows:
    """The rows that are right answers for a list: all on the ranking task, else those whose label
    is not 0."""
    if split.settings.task == "ranking" or split.label_field not in split.inter_feat:
        return split.rows()
    return split.rows()[split.inter_feat[split.label_field] > 0]


def pairs_of(split: FairDataset, phases: Sequence[str], liked: bool = False) -> Pairs:
    """The rows of these phases of the split's data set."""
    parts, none = [split.splits[phase] for phase in phases], torch.zeros(0, dtype=torch.long)
    rows = [liked_rows(part) if liked else part.rows() for part in parts]
    users = torch.cat([none, *(part.users for part in rows)]).to(split.config["device"])
    items = torch.cat([none, *(part.items for part in rows)]).to(split.config["device"])
    return Pairs(users, items, split.item_num)


def sampled_items(
    score: Callable[[Rows], Tensor],
    users: Tensor,
    seen: Pairs,
    answers: Pairs,
    mode: str,
    split: FairDataset,
) -> Iterator[ScoredCandidates]:
    """RecBole's uniN and popN: each right answer brings N unseen items. The seed fixes them."""
    n_items, count = seen.n_items, int(mode[3:])
    taken = torch.cat([seen.keys, answers.keys])
    shape, power = (split.user_num, n_items), float(mode[:3] == "pop")
    # As in RecBole, an item's popularity counts the rows of every phase.
    every_row = torch.cat([part.rows().items for part in split.splits.values()]).to(taken.device)
    sampler = NegativeSampler(taken // n_items, taken % n_items, shape, power, every_row)
    seed = seed_for(split.settings.seed, f"negatives/{split.phase}")
    generator = torch.Generator().manual_seed(seed)
    widest = min(n_items, (count + 1) * int(torch.bincount(answers.keys // n_items).max()))
    for chunk in users.to(taken.device).split(max(1, SCORES_PER_CHUNK // widest)):
        owner, right = answers.of(chunk)
        drawn = torch.cat([right[None], sampler.draw(chunk[owner], count, generator)])
        keys, place = (owner * n_items + drawn).unique(return_inverse=True)
        rows, items = keys // n_items, keys % n_items
        columns = torch.arange(len(keys), device=keys.device) - torch.searchsorted(rows, rows)
        table = keys.new_zeros(len(chunk), int(columns.max()) + 2).index_put_(
            (rows, columns), items
        )
        scores = torch.full(table.shape, -torch.inf, device=keys.device)
        scores[rows, columns] = score(Rows(chunk[rows], items))
        yield ScoredCandidates(scores, table, (owner, columns[place[0]]))


def seen_before(split: FairDataset, phases: Sequence[str]) -> Pairs:
    """The pairs to keep out of lists: those of these phases, or none if `repeatable` is set."""
    return pairs_of(split, [] if split.settings.repeatable else phases)
