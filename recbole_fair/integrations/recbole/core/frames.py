"""Data frames that behave as RecBole's Dataset expects, which pandas 3 no longer does."""

from typing import Any

import numpy as np
import pandas as pd


class _Column(pd.Series):
    # The frame that it was taken from.
    _internal_names_set = pd.Series._internal_names_set | {"owner"}

    def fillna(self, value: Any = None, *, inplace: bool = False, **options: Any) -> Any:
        filled = super().fillna(value, **options)
        if inplace:
            self.owner[self.name] = filled
        return None if inplace else filled

    def agg(self, func: Any = None, *arguments: Any, **options: Any) -> Any:
        if func is len:
            return self.map(len)
        if func is np.concatenate:
            return np.concatenate(self.tolist())
        return super().agg(func, *arguments, **options)


class LegacyDataFrame(pd.DataFrame):
    @property
    def _constructor(self) -> type:
        return LegacyDataFrame

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, pd.Series):
            part = _Column(part)
            part.owner = self
        return part


def read_csv(*arguments: Any, **options: Any) -> LegacyDataFrame:
    frame = pd.read_csv(*arguments, **options)
    return LegacyDataFrame(frame.astype(dict.fromkeys(frame.select_dtypes("str"), object)))


def merge(left: pd.DataFrame, right: pd.DataFrame, **options: Any) -> pd.DataFrame:
    return type(right)(pd.merge(left, right, **options))
