"""The cache of compiles. A hit gives just what the compile would have given, refusals included.

So a run with a full cache makes the same choices at the same points as one with an empty cache, and
gives the same bits. It takes the same exits too, and learns from them again, which costs little.

An entry is named by what is known before a capture: the code, the start point, the settings and
the speculations that stand. It holds a few artifacts, and each is checked against the call.
"""

from __future__ import annotations

import contextlib
import functools
import marshal
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit import abi, settings
from pijit.bytecode.start import Start
from pijit.driver.artifact import Artifact, Effort, Wants
from pijit.driver.caching.fingerprints import class_name, digest
from pijit.driver.caching.routes import Call
from pijit.driver.caching.serialisation import Unstorable, deserialise, serialise
from pijit.profiling.profile import Profile
from pijit.runtime import _native, cache, processor
from pijit.runtime.conditions import Condition

if TYPE_CHECKING:
    from pijit.driver.policy import Policy

_MOST_PER_ENTRY = 16


def obtain(
    start: Start,
    arguments: tuple[Any, ...],
    profile: Profile,
    policy: Policy,
    effort: Effort,
    wants: Wants,
) -> Artifact[Any]:
    """As `driver.compiler.compile`, which is imported only on a miss."""
    call = Call(start, arguments, profile)
    key = _key(call, policy, effort) if policy.uses_cache else None
    entry = cache.read(key) if key else None
    stored: tuple[bytes, ...] = marshal.loads(entry) if entry else ()
    for data in stored:
        if artifact := _load(data, call, policy, wants):
            return artifact
    try:
        from pijit.driver import compiler
    except (ImportError, AttributeError) as error:
        settings.warn_of_no_compiler(repr(error))
        raise
    artifact, asked = compiler.compile(start, arguments, profile, policy, effort, wants)
    try:
        if key:
            kept = serialise(artifact, asked, call), *stored[: _MOST_PER_ENTRY - 1]
            cache.write(key, marshal.dumps(kept))
    except Unstorable as obstacle:
        settings.log.debug("%s is not cached whole, as it holds %s", start.where, obstacle)
    return artifact


def _load(stored: bytes, call: Call, policy: Policy, wants: Wants) -> Artifact[Any] | None:
    forget_questions = call.profile.savepoint()
    artifact = deserialise(stored, call)
    is_wanted = artifact and not artifact.refusal and wants(artifact.estimate)
    if artifact is None or artifact.refusal or (is_wanted and artifact.code is None):
        forget_questions()
        return artifact if artifact and artifact.refusal else None
    policy.note_capture()
    if not is_wanted:
        return artifact._replace(code=None, exits=())
    policy.journal.note_build(is_from_disk=True)
    return artifact


def _key(call: Call, policy: Policy, effort: Effort) -> str | None:
    start = call.start
    try:
        code = digest(start.code)
    except ValueError:
        return None
    point = code, start.index, start.names, start.nulls, len(start.cells)
    classes = [class_name(type(argument)) for argument in call.arguments]
    modes = _native.error_mode(), [condition.holds() for condition in Condition]
    chosen = [settings.setting(f"PIJIT_{name}") for name in ("SKIP", "TRUST_NUMPY", "STRICT")]
    scipy = getattr(sys.modules.get("scipy"), "__version__", None)
    parts = point, classes, modes, chosen, scipy, effort, policy.outline(), call.profile.outline()
    return cache.key(_compiler(), repr(parts))


def _own_files() -> object:
    """An installation records a hash of each. Those of a checkout may have been edited."""
    files, folders = [], [os.path.dirname(abi.__file__)]
    with contextlib.suppress(OSError):
        return Path(f"{folders[0]}-{abi.VERSION}.dist-info", "RECORD").read_bytes()
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name.endswith((".py", ".so", ".pyd")):
                files.append((entry.name, (status := entry.stat()).st_size, int(status.st_mtime)))
            elif entry.name not in ("__pycache__", "c", "tools") and entry.is_dir():
                folders.append(entry.path)
    return sorted(files)


@functools.cache
def _compiler() -> str:
    """All that decides an artifact, beside the call."""
    memory = _native.memory_size().bit_length()
    return digest((_own_files(), sys.version, np.__version__, processor.description(), memory))
