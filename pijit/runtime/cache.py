"""The disk cache of machine code. Whatever goes wrong with it costs only a compile.

An entry is named by a digest of all that its code depends on, so it is never stale, and starts with
a digest of its name and content, so damage is seen. Only what no one but this user or root can
write to is trusted. On Windows, where modes tell nothing, that is what lies in the user's home.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import sys
import threading
from pathlib import Path

from pijit.records import dataclass
from pijit.settings import log, setting

MOST_BYTES = 256 << 20

_NAME = re.compile(r"[0-9a-f]{40}\.pijit(\.\d+-\d+)?")
_ROOT = 0
_DIGEST_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Summary:
    entries: int
    size: int


def directory() -> Path:
    """Raises OSError if it is to be under a home folder that cannot be found."""
    try:
        if chosen := setting("PIJIT_CACHE_DIR"):
            return Path(chosen).expanduser()
        import platformdirs

        # Where there is no home, older versions leave the `~` in place.
        return platformdirs.user_cache_path("pijit").expanduser()
    except RuntimeError:
        raise OSError("its home folder cannot be found; set PIJIT_CACHE_DIR to a path") from None


def own_directory() -> Path:
    """Where this user's entries go: the folder itself, or a private one inside if it is shared."""
    folder = directory()
    if os.path.isdir(folder) and not _is_private(folder, _user()):
        return folder / f"user-{_user()}"
    return folder


def obstacle() -> str | None:
    """Why no entry can be written, if that is so."""
    folder = own_directory()
    if sys.platform == "win32" and not _is_private(folder, _user()):
        return f"other users may be able to write to {directory()}, which is outside your home"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir():
        return f"{nearest} is not a folder"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"this user cannot write to {nearest}"
    if nearest == folder and not _is_private(folder, _user()):
        return f"other users can write to {folder}"
    return None


def summary() -> Summary:
    files = _files()
    return Summary(len(files), sum(status.st_size for _, status in files))


def clear() -> None:
    """Remove every entry that can be, and nothing else that the folder holds."""
    for path, _ in _files():
        with contextlib.suppress(OSError):
            path.unlink()


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:40]


def read(key: str) -> bytes | None:
    """From this user's own entries, or else from root's, as in an image that was warmed."""
    with contextlib.suppress(OSError):
        return _read(own_directory(), key, _user()) or _read(directory(), key, _ROOT)
    return None


def _read(folder: Path, key: str, owner: int) -> bytes | None:
    with contextlib.suppress(OSError):
        path = folder / f"{key}.pijit"
        if not (_is_private(folder, owner) and stat.S_ISREG(path.stat().st_mode)):
            return None
        with path.open("rb") as file:
            stored = file.read() if _is_private(path, owner, os.fstat(file.fileno())) else b""
        if stored[:_DIGEST_SIZE] == _digest(key, content := stored[_DIGEST_SIZE:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content
    return None


def write(key: str, content: bytes) -> None:
    try:
        _replace(own_directory() / f"{key}.pijit", _digest(key, content) + content)
        _trim(len(content))
    except OSError as error:
        log.info("code is not cached: %s", error)


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent, _user()):
        raise PermissionError(f"other users can write to {path.parent}")
    mode = 0o600
    if _user() == _ROOT:
        mode |= path.parent.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    draft = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _user() -> int:
    return _ROOT if sys.platform == "win32" else os.geteuid()


def _is_private(path: Path, owner: int, status: os.stat_result | None = None) -> bool:
    if sys.platform == "win32":
        return path.resolve().is_relative_to(Path(os.path.expanduser("~")).resolve())
    status = status or path.stat()
    return status.st_uid == owner and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _files() -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for path in own_directory().iterdir():
            with contextlib.suppress(OSError):
                if _NAME.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                    found.append((path, status))
    return found


def _trim(added: int) -> None:
    """Drop the entries used longest ago."""
    # Listing a big folder is slow, so do it about once for each 256th of the limit that is written.
    if int.from_bytes(os.urandom(4)) % MOST_BYTES >= 256 * added:
        return
    total = 0
    for path, status in sorted(_files(), key=lambda file: -file[1].st_mtime_ns):
        if (total := total + status.st_size) > MOST_BYTES * 0.9:
            path.unlink(missing_ok=True)
