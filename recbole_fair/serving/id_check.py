"""Tells ids that are new since the fit from ids that are written differently."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_fair.data.ids import PADDING_INDEX, IdMap, fold_id
from recbole_fair.errors import InputError

# Up to this many distinct ids may all be new, as in a request for this week's releases.
MAX_ALL_NEW_COUNT = 30
# A smaller fraction of the unknown ids may resemble known ids by coincidence.
_MIN_VARIANT_FRACTION = 0.1


@dataclass(frozen=True)
class IdChecker:
    """Compares the ids of an input with a vocabulary.

    Attributes:
        vocabulary: The known ids.
        kind: `user` or `item`, for messages.
        vocabulary_name: Where `vocabulary` comes from, for messages.
    """

    vocabulary: IdMap
    kind: str
    vocabulary_name: str

    def check_spelling(
        self, indices: np.ndarray, unknown_ids: Sequence[str], input_name: str
    ) -> None:
        """Raise `InputError` if `unknown_ids` are other spellings of ids that the input lacks.

        Args:
            indices: The index in `vocabulary` of each distinct id of the input.
            unknown_ids: The input's ids whose index is `PADDING_INDEX`.
            input_name: The input's name in messages.
        """
        if not unknown_ids:
            return
        variants = [
            (token, index)
            for token in unknown_ids
            if (index := self.indices_by_folded_id.get(fold_id(token)))
        ]
        if variants:
            input_indices = set(indices.tolist())
            variants = [variant for variant in variants if variant[1] not in input_indices]
        if len(variants) >= _MIN_VARIANT_FRACTION * len(unknown_ids):
            token, index = variants[0]
            raise InputError(
                f"{len(variants):,} {self.kind} ids differ between {input_name} and "
                f"{self.vocabulary_name} only in case, Unicode form or leading zeros, such as "
                f"'{token}' and '{self.vocabulary.tokens[index - 1]}'. Spell the ids alike in both."
            )

    def check_overlap(
        self, indices: np.ndarray, unknown_ids: Sequence[str], input_name: str, remedy: str
    ) -> None:
        """Raise `InputError` if the input has over `MAX_ALL_NEW_COUNT` ids, and none is known.

        The arguments are as for `check_spelling`. `remedy` ends the message.
        """
        if len(unknown_ids) > MAX_ALL_NEW_COUNT and (indices == PADDING_INDEX).all():
            examples, known_examples = (
                ", ".join(map(repr, ids[:3])) for ids in (unknown_ids, self.vocabulary.tokens)
            )
            raise InputError(
                f"None of the {len(unknown_ids):,} {self.kind} ids in {input_name} is in "
                f"{self.vocabulary_name}. The first has {examples}; the second has "
                f"{known_examples}. {remedy}"
            )

    @cached_property
    def indices_by_folded_id(self) -> dict[str, int]:
        """The index of each known id, by `fold_id`.

        It is empty if two known ids fold alike, since their differences are then significant.
        """
        tokens = self.vocabulary.tokens.tolist()
        indices = {fold_id(token): index for index, token in enumerate(tokens, start=1)}
        return indices if len(indices) == len(tokens) else {}
