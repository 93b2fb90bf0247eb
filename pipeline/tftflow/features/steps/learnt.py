"""The classes in which steps keep what they have learnt from the data."""

from __future__ import annotations

from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict

Array = Annotated[np.ndarray, BeforeValidator(np.asarray)]


class Fitted(BaseModel):
    """The base of all that a step's `fit` returns, and that its `apply` then gets."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)


class Numbers(Fitted):
    """One array, such as a column's bucket boundaries."""

    values: Array


class NumbersByToken(Fitted):
    """A table with a row of ``values`` for each token, and one last row for any other token."""

    tokens: pa.Array
    values: Array
