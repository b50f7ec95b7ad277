"""Judges a range of seeds, outliving crashes: `python -m tests.fuzz.campaign FIRST STOP`.

Each difference, fault, crash or overlong program is printed with its source, and makes the exit
status 1. So does a run in which under 80% of the programs reached compiled code.
"""

import argparse
import collections
import faulthandler
import functools
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from unittest import mock

from .judge import MODES, judge, shrunk_finding, tally
from .programs import THEMES, program

LEAST_SHARE = 0.8
_SHORTEST, _STDERR = 300, 2
_MOST_CACHED_BYTES = 4 << 30  # 100,000 programs leave one or two gigabytes


def _finding(source, mode):
    try:
        return judge(source, mode)
    except Exception:
        return traceback.format_exc(limit=-4)


def _work(seeds, mode, write, seconds, pipe):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.enable(_STDERR)
    faulthandler.register(signal.SIGPROF, _STDERR, chain=True)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        began = time.process_time()
        found = _finding(write(seed), mode)
        pipe.send((found, tally.pop(mode, {}), time.process_time() - began))


class Campaign:
    """Each worker judges its seeds in order, so one that dies was on the first unanswered."""

    def __init__(self, mode, seconds, write=program):
        self.mode, self.seconds, self.write = mode, seconds, write
        self.counts, self.failed, self.workers = collections.Counter(), [], {}
        self.judged, self.spent, self.slowest = 0, 0.0, (0.0, None)

    def _start(self, seeds):
        if seeds:
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe(duplex=False)
            arguments = seeds, self.mode, self.write, self.seconds, theirs
            (worker := context.Process(target=_work, args=arguments, daemon=True)).start()
            theirs.close()
            self.workers[ours] = worker, seeds

    def _hear(self, pipe):
        worker, seeds = self.workers.pop(pipe)
        try:
            found, counts, spent = pipe.recv()
        except EOFError:
            worker.join()
            is_slow = worker.exitcode == -signal.SIGPROF
            found = f"over {self.seconds} s" if is_slow else f"crash, status {worker.exitcode}"
            counts, spent = {}, self.seconds * is_slow
            self._start(seeds[1:])
        else:
            if seeds[1:]:
                self.workers[pipe] = worker, seeds[1:]
            else:
                worker.join()
        self.counts.update(counts)
        self.judged, self.spent = self.judged + 1, self.spent + spent
        self.slowest = max(self.slowest, (spent, seeds[0]), key=lambda pair: pair[0])
        if found:
            self.failed.append(seeds[0])
            source = self.write(seeds[0])
            print(f"FAILED seed {seeds[0]}: {found}\n\n{source}", flush=True)

    @property
    def share(self):
        return self.counts["programs that ran compiled code"] / max(self.judged, 1)

    def report(self):
        each = self.spent / max(self.judged, 1)
        counts = ", ".join(f"{count} {name}" for name, count in self.counts.items())
        print(
            f"{self.mode}: {self.judged} judged, {len(self.failed)} failed {self.failed}, "
            f"{self.share:.1%} ran compiled code, {each:.2f} CPU s each, "
            f"{self.slowest[0]:.1f} s for seed {self.slowest[1]}; {counts}",
            flush=True,
        )

    def run(self, seeds, jobs=1, every=200):
        for job in range(jobs):
            self._start(seeds[job::jobs])
        try:
            while self.workers:
                for pipe in wait(list(self.workers)):
                    self._hear(pipe)
                    if self.judged % every == 0 and self.workers:
                        self.report()
        finally:
            for worker, _ in self.workers.values():
                worker.kill()  # It would go on writing to a cache that is being removed.
                worker.join()
            self.report()
        return not self.failed and self.share >= LEAST_SHARE


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="left out, FIRST is judged and shrunk")
    parser.add_argument("--mode", choices=MODES, default="native")
    parser.add_argument("--themes", choices=THEMES, nargs="+", help="else each seed picks some")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=180, help="CPU time taken for a hang")
    parser.add_argument("--longest", type=int, default=math.inf, help="characters in a function")
    parser.add_argument("--long", action="store_true", help="functions of 50 to 150 lines")
    parser.add_argument("--cache", help="a folder that keeps machine code for the next campaign")
    asked = parser.parse_args(arguments)
    if asked.longest < _SHORTEST:
        parser.error(f"few functions have under {_SHORTEST} characters")
    write = functools.partial(
        program, themes=asked.themes, longest=asked.longest, mode=asked.mode, is_long=asked.long
    )
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with (
        tempfile.TemporaryDirectory(prefix="pijit-fuzz-") as scratch,
        mock.patch("pijit.runtime.cache.MOST_BYTES", _MOST_CACHED_BYTES),
    ):
        os.environ.update(PIJIT_STRICT="1", PIJIT_CACHE_DIR=asked.cache or scratch)
        if asked.stop is None:
            source = write(asked.first)
            found = shrunk_finding(source, lambda text: _finding(text, asked.mode))
            print(found or "no difference")
            return bool(found)
        return not Campaign(asked.mode, asked.seconds, write).run(
            range(asked.first, asked.stop), asked.jobs
        )


if __name__ == "__main__":
    sys.exit(main())
