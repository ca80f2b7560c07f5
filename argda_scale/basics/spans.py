"""Ranges of rows."""

Span = tuple[int, int]


def cut(start: int, stop: int, size: int) -> list[Span]:
    """Consecutive spans of `size` rows."""
    return [(first, min(first + size, stop)) for first in range(start, stop, size)]
