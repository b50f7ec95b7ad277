"""What a race found, and its JSON form."""

from __future__ import annotations

import enum
import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pijit.errors import Error
from pijit.tools.bench.engines import PLAIN

# Raise this when a field is removed or changes its meaning; readers ignore unknown fields.
FORMAT_VERSION = 1


class Measure(enum.Enum):
    """The three times that a speed-up is given for."""

    COLD_JOB = "cold job"
    SECOND_RUN = "second run"
    WARM_CALL = "warm call"


@dataclass(frozen=True)
class Job:
    """Seconds to import, decorate and make so many calls: from an empty cache, and then again."""

    calls: int
    cold: float
    second_run: float


@dataclass(frozen=True)
class Timing:
    """Seconds for a call whose result was right, and the peak resident size of its process."""

    best: float
    median: float
    worst: float
    runs: int
    first_call: float
    peak_bytes: int
    job: Job | None = None  # A saved file need not have one.

    @property
    def spread(self) -> float:
        """How far the median lies above the best, as a fraction."""
        return self.median / self.best - 1

    def seconds(self, measure: Measure) -> float | None:
        if measure is Measure.WARM_CALL:
            return self.best
        if self.job is None:
            return None
        return self.job.cold if measure is Measure.COLD_JOB else self.job.second_run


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

    def seconds(self, engine: str, measure: Measure) -> float | None:
        timing = self.timing(engine)
        return timing.seconds(measure) if timing else None

    def speedup(self, engine: str, measure: Measure) -> float | None:
        plain, ours = self.seconds(PLAIN, measure), self.seconds(engine, measure)
        return plain / ours if plain and ours else None


def geomean(rows: Iterable[Row], engine: str, measure: Measure) -> float | None:
    """A failure scores 1, since its user would take the decorator off again."""
    speedups = [row.speedup(engine, measure) or 1.0 for row in rows if row.seconds(PLAIN, measure)]
    return statistics.geometric_mean(speedups) if speedups else None


@dataclass(frozen=True)
class Results:
    machine: dict[str, str]
    rows: list[Row]
    job_seconds: float | None = None

    @property
    def compilers(self) -> list[str]:
        engines = dict.fromkeys(engine for row in self.rows for engine in row.scores)
        return [engine for engine in engines if engine != PLAIN]

    def by_file(self) -> dict[str, list[Row]]:
        files: dict[str, list[Row]] = {}
        for row in self.rows:
            files.setdefault(row.file, []).append(row)
        return files

    def row_like(self, row: Row) -> Row | None:
        """The same workload in these results, wherever its file was then."""
        for ours in self.rows:
            if (Path(ours.file).name, ours.name) == (Path(row.file).name, row.name):
                return ours
        return None


def to_json(results: Results) -> str:
    saved = {"format_version": FORMAT_VERSION, **asdict(results, dict_factory=_without_none)}
    if results.job_seconds:
        saved["geomeans"] = {
            engine: {each.name.lower(): geomean(results.rows, engine, each) for each in Measure}
            for engine in results.compilers
        }
    return json.dumps(saved, indent=1)


def _without_none(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in items if value is not None}


def read(path: Path) -> Results:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != FORMAT_VERSION:
            found = saved["format_version"]
            raise Error(f"{path} has format {found!r}; this pijit reads format {FORMAT_VERSION}")
        job_seconds = _positive(saved["job_seconds"]) if "job_seconds" in saved else None
        return Results(dict(saved["machine"]), [_row(row) for row in saved["rows"]], job_seconds)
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
    job = Job(**_figures(saved["job"], Job)) if "job" in saved else None
    return Timing(**_figures(saved, Timing), job=job)


def _figures(saved: Any, kind: type[Timing | Job]) -> dict[str, Any]:
    return {each.name: _positive(saved[each.name]) for each in fields(kind) if each.name != "job"}


def _positive(figure: float) -> float:
    if not 0 < figure < math.inf:
        raise ValueError("every figure is positive")
    return figure
