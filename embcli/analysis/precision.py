"""The precision of a table's values, for telling a real difference from rounding error."""

from math import inf, lgamma

import numpy as np

from embcli.core.dtypes import Values

_FLOAT32_BITS = 23
_FRACTION_BITS = {"float64": 52, "float16": 10, "bfloat16": 7, "int8": 7, "uint8": 7}
# A few distinct values may be hand-typed round numbers, which would look like low precision.
_ENOUGH_VALUES = 32


def relative_step(dtype: str, sample: Values) -> float:
    """The machine epsilon of the values: the gap between adjacent numbers, relative to their size.

    The sample is checked too, because bfloat16 values saved as float32 are still only as precise
    as bfloat16.
    """
    bits = 3 if dtype.startswith("float8") else _FRACTION_BITS.get(dtype, _FLOAT32_BITS)
    values = np.unique(sample.ravel()[: 1 << 16])
    values = values[np.isfinite(values)]
    if len(values) >= _ENOUGH_VALUES and (values != np.rint(values)).any():
        fractions = np.frexp(values.astype(np.float64))[0]
        for coarse in (7, 10, _FLOAT32_BITS):
            if not (np.ldexp(fractions, coarse + 1) % 1).any():
                return 2.0 ** -min(bits, coarse)
    return 2.0**-bits


def log_choices(count: int, chosen: int) -> float:
    """The logarithm of the number of ways to pick `chosen` things out of `count`."""
    if chosen > count:
        return -inf
    return lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1)
