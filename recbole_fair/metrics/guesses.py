"""How good one classifier's guesses at users' groups are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_fair.metrics.auc import Auc
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.per_user import RowsByUser, divided

# (test users, their chances by group) for each fold.
Folds = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Guesses:
    """A classifier's predictions. Methods score them against many labelings (a group for each user)
    at once, shaped (labelings, users)."""

    folds: Folds
    # Whether an AUC under 0.5 counts as 1 - AUC. It is a leak too, unless cross-validation caused
    # it.
    folded: bool = True

    @cached_property
    def users(self) -> np.ndarray:
        return np.concatenate([users for users, _ in self.folds])

    def aucs(self, labelings: np.ndarray) -> np.ndarray:
        """Each group against the rest, weighted by size so that stray groups cannot dilute it."""
        aucs, sizes = self._by_fold(labelings)
        return self._fold(compute_nanmean(_weighted_mean(aucs, sizes)))

    def group_aucs(self, labelings: np.ndarray) -> np.ndarray:
        return self._fold(compute_nanmean(self._by_fold(labelings)[0]))

    def z_scores(self, labelings: np.ndarray, by_chance: bool) -> np.ndarray:
        """Each group's distance from 0.5 in standard errors, then that of all groups together."""
        aucs, sizes = self._by_fold(labelings)
        n_users = sizes.sum(axis=2, keepdims=True)
        pairs = sizes * (n_users - sizes)
        excess, variances = np.nansum((aucs - 0.5) * pairs, 0), (pairs * (n_users + 1) / 12).sum(0)
        # Two groups have one AUC between them, so they count once.
        repeats = np.where((variances > 0).sum(axis=1) == 2, 2, 1)
        together = divided(excess.sum(axis=1), np.sqrt(repeats * variances.sum(axis=1)))
        scores = np.column_stack([divided(excess, np.sqrt(variances)), together])
        if len(self.folds) > 1 and not by_chance:
            # Each fold trains on the others, so a chance likeness of two folds counts in both.
            # That doubles the variance, which shuffling finished guesses cannot show.
            scores /= np.sqrt(2)
        return np.abs(scores) if self.folded else scores

    def accuracy(self, codes: np.ndarray) -> float:
        """With one group per user, this is micro-F1."""
        return float(self.mark_correct(codes).mean())

    def mark_correct(self, codes: np.ndarray) -> np.ndarray:
        """Return, for each of `users`, whether the likeliest group is the one in `codes`."""
        return np.concatenate([chances.argmax(1) == codes[users] for users, chances in self.folds])

    def influence(self, codes: np.ndarray) -> np.ndarray:
        """What each user adds to the error of `aucs`, to first order."""
        influence = np.zeros(len(codes))
        for users, chances in self.folds:
            places, one_group = np.arange(len(users)), np.zeros(len(users), dtype=int)
            for group, size in enumerate(np.bincount(codes[users])):
                auc = Auc(chances[:, group], codes[users] == group, RowsByUser(places, len(users)))
                influence[users] += auc.residuals(places, one_group, 1) * size / len(users) ** 2
        unfolded = Guesses(self.folds, folded=False).aucs(codes[None])[0]
        return influence * (1 if unfolded >= 0.5 else -1) / len(self.folds)

    def _fold(self, aucs: np.ndarray) -> np.ndarray:
        return np.maximum(aucs, 1 - aucs) if self.folded else aucs

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(pd.DataFrame(chances).rank()) for _, chances in self.folds]

    def _by_fold(self, labelings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """AUCs and sizes, shaped (fold, labeling, group). From rank sums, so nothing is sorted."""
        aucs, sizes = [], []
        for (users, _), ranks in zip(self.folds, self._ranks, strict=True):
            labels, shape = labelings.take(users, axis=1), (len(labelings), ranks.shape[1])
            cells = (labels + shape[1] * np.arange(shape[0])[:, None]).ravel()
            own_ranks = ranks.take(labels + shape[1] * np.arange(len(users))).ravel()
            size = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
            sums = np.bincount(cells, own_ranks, size.size).reshape(shape)
            aucs.append(divided(sums - size * (size + 1) / 2, size * (len(users) - size)))
            sizes.append(size)
        return np.array(aucs), np.array(sizes)


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return divided(np.nansum(values * weights, -1), (weights * ~np.isnan(values)).sum(-1))
