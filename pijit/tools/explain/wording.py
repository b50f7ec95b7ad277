"""The phrases that the terminal and the page have in common."""

from __future__ import annotations

import os

from pijit.errors import Location
from pijit.fusion import KernelInfo
from pijit.tools.explain.timing.costs import Timing
from pijit.tools.explain.timing.whole_script import Overview
from pijit.tools.units import counted, duration

# A line that takes a smaller share of the time is shown with none.
_LEAST_SHOWN = 0.005
# Samples cannot measure fewer seconds than these.
_BRIEFEST = 0.002


def short(file: str) -> str:
    """A path from the working folder, if the file is under it."""
    return file.removeprefix(os.getcwd() + os.sep)


def place(where: Location | None) -> str:
    return f"{short(where.file)}:{where.line}" if where else "?"


def kernel_title(kernel: KernelInfo) -> str:
    lines = sorted({where.line for where in kernel.lines})
    parts = [counted(kernel.operations, "operation")]
    if lines:
        parts.append(f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines))}")
    if kernel.threaded:
        parts.append("threaded")
    return "; ".join(parts)


def part_of(seconds: float, whole: float | None) -> str:
    return duration(seconds, 2) if whole and seconds >= _LEAST_SHOWN * whole else ""


def _against(seconds: float, plain: float | None) -> str:
    if not (plain and seconds):
        return duration(seconds)
    gain = f"{plain / seconds:.{0 if plain > 20 * seconds else 1 if plain > 2 * seconds else 2}f}"
    return f"{duration(seconds)}, against {duration(plain)} without pijit: {gain}x as fast"


def headlines(timing: Timing | None) -> list[str]:
    if timing is None:
        return []
    took = _against(timing.seconds, timing.plain_seconds)
    if timing.seconds < _BRIEFEST and not timing.is_per_call:
        took = f"less than {duration(_BRIEFEST)}, which is too brief to time"
    found = [f"{timing.scope} {took}."]
    if timing.compile_seconds:
        calls = timing.calls_to_repay
        repaid = f", which is won back in {counted(calls, 'call')}" if calls else ""
        found.append(f"Compiling took {duration(timing.compile_seconds)} besides{repaid}.")
    if parts := [f"{runner.value} {share:.0%}" for runner, share in timing.shares.items()]:
        found.append(f"Of the time: {', '.join(parts)}.")
    return found


def script_headlines(overview: Overview) -> list[str]:
    found = [f"The script ran for {_against(overview.seconds, overview.plain_seconds)}."]
    if overview.compile_seconds:
        found.append(f"Compiling took {duration(overview.compile_seconds)} besides.")
    share, ending = overview.outside / overview.seconds, ":" if overview.lines else "."
    return [*found, f"{share:.0%} of the time was outside the functions below{ending}"]
