"""Exact percentiles, without sorting every value."""

from collections.abc import Iterator
from math import isqrt

from graphtape.store.database import PERCENTILES

_SAMPLED = 20


def percentiles(values: list[int]) -> list[float]:
    places = [divmod(level * (len(values) - 1), 1) for level in PERCENTILES]
    pairs = _neighbours(values, [int(whole) for whole, _ in places])
    return [low + (high - low) * part for (low, high), (_, part) in zip(pairs, places, strict=True)]


def _neighbours(values: list[int], ranks: list[int]) -> Iterator[tuple[int, int]]:
    """The value at each rank, and the next. A sample says which band of values holds them."""
    sample, rest = sorted(values[::_SAMPLED]), values
    margin = 2 * isqrt(len(sample)) + 1
    for rank in ranks:
        following, near = min(rank + 1, len(values) - 1), rank // _SAMPLED
        if near >= margin:
            least = sample[near - margin]
            rest = [value for value in rest if value >= least]
        most = sample[near + margin] if near + margin < len(sample) else None
        band = sorted(rest if most is None else [value for value in rest if value <= most])
        below = len(values) - len(rest)
        if not below <= rank <= following < below + len(band):
            band, below = sorted(values), 0
        yield band[rank - below], band[following - below]
