"""Writes times and sizes for people to read."""

from __future__ import annotations


def _scaled(amount: float, units: tuple[str, ...], digits: int = 3) -> str:
    amount = float(f"{amount:.{digits}g}") if digits < 3 else amount
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}" if amount < 999.5 else f"{amount:.0f} {units[-1]}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count or 'no'} {noun}s"


def duration(seconds: float, digits: int = 3) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"), digits)


def size(count: int) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB"))
