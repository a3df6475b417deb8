"""Reading and writing whole files, with errors that users can act on."""

import json
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from ringlet.errors import FileError, OptionError
from ringlet.text import printable

StrPath = str | os.PathLike[str]
T = TypeVar("T")

_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turns the system's errors into FileErrors."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {_name(path)}: {error.strerror}; check the path") from error


def read_file(path: StrPath) -> bytes:
    with reading(path):
        return Path(path).read_bytes()


def read_settings(path: StrPath, parse: Callable[[Any], T]) -> T:
    """What `parse` makes of a JSON file. Its OptionErrors get the file's name."""
    place = _name(path)
    try:
        return parse(json.loads(read_file(path)))
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{place} is not JSON: {error}; correct it, as UTF-8") from None
    except OptionError as error:
        raise OptionError(f"{place}: {error}") from None


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    with _writing(path), _Draft(target, target.parent) as draft:
        yield draft.file
        draft.finish()
        draft.publish(target)


def write_folder(folder: StrPath, files: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """No file appears before all are complete. Other files in the folder stay."""
    root = Path(os.path.realpath(folder))
    with _writing(folder), ExitStack() as stack:
        drafts = {}
        for name, parts in files.items():
            target = Path(os.path.realpath(root / name))
            home = next(parent for parent in target.parents if parent.exists())
            drafts[name] = draft = stack.enter_context(_Draft(target, home))
            draft.file.writelines(parts)
            draft.finish()
        # A new folder is filled under another name, so that it appears whole.
        filled = root if root.exists() else _hidden_path(root.parent)
        try:
            for name, draft in drafts.items():
                (filled / name).parent.mkdir(parents=True, exist_ok=True)
                draft.publish(Path(os.path.realpath(filled / name)))
            if filled != root:
                filled.rename(root)
        finally:
            if filled != root:
                import shutil

                shutil.rmtree(filled, ignore_errors=True)


class _Draft:
    """A file in `home` that will replace `target`.

    On Linux it has no name until then, so even a process that is killed leaves nothing behind.
    """

    def __init__(self, target: Path, home: Path) -> None:
        mode = target.stat().st_mode if target.exists() else None
        if mode is not None and not stat.S_ISREG(mode):
            raise FileError(f"cannot write {_name(target)}: it is no plain file; name a file")
        self._path = _hidden_path(home)
        nameless = _nameless_file(home)
        self.file = nameless or self._path.open("xb")
        self._written = _OPEN_FILES / str(nameless.fileno()) if nameless else self._path
        if mode is not None:
            # Some file systems have no modes.
            with suppress(OSError):
                self._written.chmod(mode & 0o777)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(OSError):
            self._path.unlink()

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, target: Path) -> None:
        if self._written != self._path:
            # Only if given some descriptor does Python ask the system to follow the link.
            os.link(self._written, self._path, src_dir_fd=self.file.fileno())
        self.file.close()
        self._path.replace(target)


def _nameless_file(folder: Path) -> BinaryIO | None:
    if sys.platform == "linux" and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _hidden_path(folder: Path) -> Path:
    return folder / f".ringlet-{os.urandom(8).hex()}.tmp"


@contextmanager
def _writing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # NumPy's error for a short write has no number.
        cause = error.strerror or printable(str(error))
        raise FileError(
            f"cannot write {_name(path)}: {cause}; choose a folder that exists and has room"
        ) from error


def _name(path: StrPath) -> str:
    return printable(os.fspath(path))
