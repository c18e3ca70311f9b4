"""Values as the terminal shows them."""

import math


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file's contents cannot command the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def clipped(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def number(value: float, spread: float = 0.0) -> str:
    """Three or more digits: enough to show a tenth of the `spread` between this value and its like."""
    size = abs(value)
    if isinstance(value, int) or not size:
        return f"{value:,.0f}" if not size else f"{value:,}"
    lead = math.floor(math.log10(size))
    digits = min(max(3, lead - math.floor(math.log10(spread)) + 2 if spread else 0), 15)
    if not -5 < lead < 12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(digits - 1 - lead, 0)}f}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"
