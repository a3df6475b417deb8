"""Compiled programs on disk. Whatever goes wrong here costs only a compilation."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from ringlet.program import Program
from ringlet.runtime.program_file import read_program, write_program
from ringlet.version import __version__

MOST_BYTES = 1 << 30
MOST_ENTRIES = 1000

_SUFFIX, _DRAFT_SUFFIX = ".ringlet-program", ".ringlet-draft"
_NOWHERE = Path(os.devnull)
_DRAFT_LIFETIME_SECONDS = 3600
_WRITABLE_BY_OTHERS = 0o022
# The lines of /proc/cpuinfo that say which processor it is, on x86 and on Arm.
_CPU_FIELDS = (b"vendor_id", b"cpu family", b"model", b"flags", b"CPU", b"Features")


class Entry:
    """The place of one program, named by all that decides its code."""

    def __init__(self, model_digest: bytes, request: object) -> None:
        self._key = hashlib.sha256(_toolchain() + model_digest + ascii(request).encode()).digest()
        self._path = folder() / f"{self._key.hex()}{_SUFFIX}"

    def part(self, name: object) -> Entry:
        """For a model that takes several programs."""
        return Entry(self._key, name)

    def load(self) -> Program | None:
        with suppress(OSError), self._path.open("rb") as file:
            # The file is checked too, since the folder could be swapped after its own check.
            if _is_private(self._path.parent.stat()) and _is_private(os.fstat(file.fileno())):
                with suppress(OSError):
                    os.utime(self._path)
                return read_program(file, self._key)
        return None

    def store(self, program: Program) -> None:
        home = self._path.parent
        draft = home / f"{os.urandom(8).hex()}{_DRAFT_SUFFIX}"
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
            if program.constants.nbytes > MOST_BYTES or not _is_private(home.stat()):
                return
            try:
                # No fsync: the checksum catches what a crash leaves.
                with open(draft, "xb", opener=_open_privately) as file:
                    write_program(file, self._key, program)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)
            _evict(home)


def folder() -> Path:
    """Never a relative one: in a downloaded folder, that would hold a stranger's code."""
    if (chosen := Path(os.environ.get("RINGLET_CACHE_DIR", ""))).is_absolute():
        return chosen
    import platformdirs

    try:
        usual = platformdirs.user_cache_path("ringlet", appauthor=False)
    except RuntimeError:
        # The user has no home.
        return _NOWHERE
    return usual if usual.is_absolute() else _NOWHERE


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write an entry can run code as this user. Windows profiles are private."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS


def _evict(home: Path) -> None:
    """Removes what was used longest ago, and the drafts of writers that died."""
    entries = []
    for path in home.iterdir():
        with suppress(OSError):
            status = path.stat()
            is_old = time.time() - status.st_mtime > _DRAFT_LIFETIME_SECONDS
            if path.suffix == _SUFFIX:
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif path.suffix == _DRAFT_SUFFIX and is_old:
                path.unlink()
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MOST_BYTES or count > MOST_ENTRIES:
            path.unlink(missing_ok=True)


@cache
def _toolchain() -> bytes:
    sources = sorted(_stamps(str(Path(__file__).parents[1])))
    return hashlib.sha256(ascii((__version__, sources, _processor())).encode()).digest()


def _stamps(package: str) -> Iterator[tuple[str, int, int]]:
    """An editable install changes without a change of version."""
    with os.scandir(package) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".ll", ".cl", ".txt")):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _stamps(entry.path)


def _processor() -> object:
    """Without asking LLVM, which takes long to import. NumPy sees through emulators too."""
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    try:
        with Path("/proc/cpuinfo").open("rb") as file:
            first = file.read(8192).partition(b"\n\n")[0]
        identity: object = [line for line in first.splitlines() if line.startswith(_CPU_FIELDS)]
    except OSError:
        import platform

        identity = platform.node(), platform.machine()
    return sys.platform, features, identity
