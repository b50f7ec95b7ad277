"""What a race found, and its JSON form."""

from __future__ import annotations

import json
import math
import statistics
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pijit.errors import Error
from pijit.tools.bench.engines import PLAIN

# Raise this when a field is removed or changes its meaning; readers ignore unknown fields.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Timing:
    """Seconds for a call whose result was right, and the peak resident size of its process."""

    best: float
    median: float
    worst: float
    runs: int
    first_call: float
    peak_bytes: int

    @property
    def spread(self) -> float:
        """How far the median lies above the best, as a fraction."""
        return self.median / self.best - 1


@dataclass(frozen=True)
class Failure:
    failure: Literal["wrong", "raised", "crashed", "timeout"]
    detail: str


Score = Timing | Failure


@dataclass(frozen=True)
class Row:
    file: str
    name: str
    scores: dict[str, Score]

    def timing(self, engine: str) -> Timing | None:
        score = self.scores.get(engine)
        return score if isinstance(score, Timing) else None

    def speedup(self, engine: str) -> float | None:
        plain, timing = self.timing(PLAIN), self.timing(engine)
        return plain.best / timing.best if plain and timing else None


@dataclass(frozen=True)
class Results:
    machine: dict[str, str]
    rows: list[Row]

    def geomean(self, engine: str) -> float | None:
        """A failure scores 1, since its user would take the decorator off again."""
        speedups = [row.speedup(engine) or 1.0 for row in self.rows if row.timing(PLAIN)]
        return statistics.geometric_mean(speedups) if speedups else None

    def timing_like(self, row: Row, engine: str) -> Timing | None:
        """The timing of the same workload in these results, wherever its file was then."""
        for ours in self.rows:
            if (Path(ours.file).name, ours.name) == (Path(row.file).name, row.name):
                return ours.timing(engine)
        return None


def to_json(results: Results) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **asdict(results)}, indent=1)


def read(path: Path) -> Results:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != FORMAT_VERSION:
            found = saved["format_version"]
            raise Error(f"{path} has format {found!r}; this pijit reads format {FORMAT_VERSION}")
        return Results(dict(saved["machine"]), [_row(row) for row in saved["rows"]])
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Error(f"{path} was not written by `pijit bench --save`") from None


def _row(saved: Any) -> Row:
    scores = {engine: _score(score) for engine, score in saved["scores"].items()}
    return Row(str(saved["file"]), str(saved["name"]), scores)


def _score(saved: Any) -> Score:
    if "failure" in saved:
        return Failure(saved["failure"], saved["detail"])
    figures = [saved[field.name] for field in fields(Timing)]
    if not all(0 < figure < math.inf for figure in figures):
        raise ValueError("every figure of a timing is positive")
    return Timing(*figures)
