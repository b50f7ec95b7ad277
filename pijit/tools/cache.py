"""`pijit cache`: shows or clears the compiled code that is kept on disk."""

from __future__ import annotations

import argparse

from pijit.errors import Error
from pijit.tools.units import size


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "PIJIT_CACHE_DIR sets the folder."
    parser.add_argument("action", nargs="?", choices=["clear"], help="remove every entry")


def _contents(entries: int, total: int) -> str:
    return f"{entries} {'entry' if entries == 1 else 'entries'}, {size(total)}"


def run(options: argparse.Namespace) -> int:
    from pijit.runtime import cache

    try:
        folder, found = cache.own_directory(), cache.summary()
    except OSError as error:
        raise Error(f"there is no cache: {error}") from None
    if options.action != "clear":
        print(f"{folder}: {_contents(found.entries, found.size)}")
        if obstacle := cache.obstacle():
            print(f"No new code is cached: {obstacle}. PIJIT_CACHE_DIR sets the folder.")
        return 0
    cache.clear()
    if (left := cache.summary()).entries:
        raise Error(f"{folder} still holds {_contents(left.entries, left.size)}")
    print(f"Removed {_contents(found.entries, found.size)}, from {folder}")
    return 0
