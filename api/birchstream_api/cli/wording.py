"""Values as the terminal shows them."""

import math
import statistics
from collections.abc import Sequence

_MOST_EXTRA_DIGITS = 5


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file's contents cannot command the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def clipped(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def numbers(values: Sequence[float], spread: float = 0.0) -> list[str]:
    """A column of means, all with the same decimals: enough to tell them apart, and to land within `spread`."""
    largest, span = max(map(abs, values)), max(values) - min(values)
    if not largest:
        return ["0"] * len(values)
    # One far value must not round the others away, so the usual gap from the middle one counts too.
    middle = statistics.median(values)
    usual = statistics.median(abs(value - middle) for value in values)
    detail = next(size for size in (min(10 * usual, span), span, largest) if size > 1e-12 * largest)
    last = math.floor(math.log10(min(detail, largest))) - 2
    if spread > 1e-12 * largest:
        last = max(min(last, math.floor(math.log10(spread))), last - _MOST_EXTRA_DIGITS)
    if largest >= 1e12 or last < -8:
        return [f"{value:.{math.floor(math.log10(largest)) - last}e}" for value in values]
    return [f"{value:z,.{max(-last, 0)}f}" for value in values]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
