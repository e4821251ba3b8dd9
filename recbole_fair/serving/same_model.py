"""Tells whether vectors come from the model that a filter was fitted on.

A filter hides nothing in another model's vectors, although its output looks the same. Only the
unchanged vector of a known id proves that the model is the same, so new and updated vectors must
come with some of those. The check stores nothing that was made from an attribute: only the filtered
vectors, which are served anyway, and the overall distribution of the unfiltered ones.
"""

from dataclasses import dataclass

import numpy as np

from recbole_fair.errors import InputError

# A sample of this many vectors is enough to estimate their distribution.
_MOST_SHAPED = 1 << 16
# With fewer vectors for each dimension, their moments are noise, and could give single ones away.
_VECTORS_PER_DIMENSION = 4
_MANY = 30
# Thresholds of agreement. Rounding to 16 bits stays above _UNCHANGED. Retraining ALS from the same
# seed on a sixth more rows gives about 0.95, and from another seed about 0.
_UNCHANGED, _RELATED = 0.999, 0.4
_OTHER = {"user": "item", "item": "user"}
_LONGEST_RATIO, _STANDARD_ERRORS = 3, 5


@dataclass(frozen=True)
class VectorAgreement:
    """One table of vectors, beside those that the filter was fitted on."""

    name: str
    # For each known id: 1 if its vector is as it was, and about 0 if unrelated to that.
    agreement: np.ndarray
    n_new: int
    # Why the new ids' vectors are not from this model, if their shape shows that.
    doubt: str | None

    @property
    def moved(self) -> np.ndarray:
        return self.agreement[self.agreement < _UNCHANGED]

    @property
    def shows_the_model(self) -> bool:
        return 2 * len(self.moved) < len(self.agreement)


def check_same_model(tables: dict[str, VectorAgreement], uses_groups: bool = False) -> None:
    """Raise `InputError` unless the vectors are from the model that the filter was fitted on.

    Args:
        tables: The agreement of each role: user, item or both.
        uses_groups: Whether the filter's output also depends on a table of groups.
    """
    other_cause = ", or their groups have changed since debias" if uses_groups else ""
    for role, one in tables.items():
        doubt, moved = one.doubt, one.moved
        # Users are updated against fixed items. If most items have moved, so has the model.
        has_drifted = role == "item" and len(moved) >= _MANY and not one.shows_the_model
        if len(moved) and (has_drifted or np.median(moved) < _RELATED):
            doubt = (
                f"{len(moved):,} of the {len(one.agreement):,} known ids differ from their earlier "
                f"vectors (the median agreement is {np.median(moved):.2f}, where 1 is equal and 0 "
                "is unrelated)"
            )
        if doubt:
            raise InputError(
                f"The vectors in {one.name} are not from the model that the filter was fitted on: "
                f"{doubt}. A filter does not work on another or a retrained model, so run debias "
                f"again. If they are that model's, updated with new events{other_cause}, add "
                "--same_model=true."
            )
    showing = {role for role, one in tables.items() if one.shows_the_model}
    for role, one in tables.items():
        # Known users may come from a cache, and the new ones beside them from a newer model.
        if (unshown := one.n_new + len(one.moved)) and not showing & {"item", _OTHER[role]}:
            raise InputError(
                f"{unshown:,} vectors in {one.name} are new or changed, and cannot show that they "
                "are from the model that the filter was fitted on. Give that model's present item "
                "vectors, known items included, as --item_vectors; or vouch for it with "
                "--same_model=true."
            )


@dataclass(frozen=True)
class Profile:
    """A summary of the distribution of one model's user or item vectors."""

    # The mean and the mean squared deviation of the filtered vectors.
    centre: np.ndarray
    spread: np.ndarray
    # The length of the longest unfiltered vector.
    longest: np.ndarray
    # The principal axes of the normalised vectors, one in each column, and each axis's share of
    # their second moment.
    axes: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, filtered: np.ndarray) -> Profile:
        width = vectors.shape[1]
        directions = _directions(vectors[:: 1 + len(vectors) // _MOST_SHAPED])
        shares, axes = np.zeros(0), np.zeros((width, 0))
        if len(directions) >= _VECTORS_PER_DIMENSION * width:
            shares, axes = np.linalg.eigh(directions.T @ directions / len(directions))
        longest = np.linalg.norm(vectors, axis=1).max()
        return cls(filtered.mean(0), filtered.var(0).sum(), longest, axes, shares)

    def agreement(self, now: np.ndarray, then: np.ndarray) -> np.ndarray:
        """How well known ids' filtered vectors agree with the stored ones: 1 if equal, 0 if
        unrelated."""
        if not len(now):
            return np.zeros(0)
        now, then = now - self.centre, then - self.centre
        # Rounding must not matter to a vector near the centre.
        sizes = (now**2 + then**2).sum(1) + 0.01 * self.spread + 1e-20
        return 1 - ((now - then) ** 2).sum(1) / sizes

    def doubt_of_new(self, vectors: np.ndarray) -> str | None:
        """Why the unfiltered vectors of new ids are not from this model, if they are not."""
        if not len(vectors):
            return None
        vectors = vectors[:: 1 + len(vectors) // _MOST_SHAPED]
        length = float(np.median(np.linalg.norm(vectors, axis=1)))
        if length > _LONGEST_RATIO * self.longest:
            return f"their usual length is {length:.3g}, and its longest was {self.longest:.3g}"
        directions = np.unique(_directions(vectors), axis=0)
        if len(self.shares) and len(directions) >= _MANY and self._turned(directions @ self.axes):
            return "they spread along other axes than its vectors did"
        return None

    def _turned(self, coordinates: np.ndarray) -> bool:
        """Whether the vectors look like a rotated copy of the model's, which is what retraining
        gives.

        New users are not a representative sample, so all three signs of rotation are required.
        Users with few events lie along the model's minor axes, but are spread more evenly. Users of
        one taste have an axis of their own, but it lies among the model's major axes.
        """
        count, width = coordinates.shape
        rarity = 1 / (self.shares + 1e-3 / width)
        usual, at_random = self.shares @ rarity, rarity.mean()
        on_minor_axes = (coordinates**2).mean(0) @ rarity > usual**0.3 * at_random**0.7

        moments, squares = coordinates.T @ coordinates / count, coordinates**2
        noise = (squares.T @ squares / count - moments**2) / (count - 1)
        unevenness = (moments - np.eye(width) / width) ** 2 - noise
        across_axes = unevenness.sum() - unevenness.trace()
        chance = 2 * np.sqrt((noise**2).sum())
        off_axes = across_axes > max(unevenness.trace(), _STANDARD_ERRORS * chance)
        expected = ((self.shares - 1 / width) ** 2).sum()
        return on_minor_axes and off_axes and expected / 3 < unevenness.sum() < 3 * expected


def _directions(vectors: np.ndarray) -> np.ndarray:
    """The non-zero vectors at unit length, since a new user's vector is often short."""
    lengths = np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    real = lengths[:, 0] > 0
    return vectors[real] / lengths[real]
