"""Output files that appear whole or not at all: each is written under another name, then put in place."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from birchstream.errors import BirchstreamError, InputError
from birchstream.tables.locations import is_url, locate, shown


@contextmanager
def writing(target: str) -> Iterator[None]:
    """Turn a failure to write into a message that names the file."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, OverflowError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else str(error)
        raise BirchstreamError(f"Cannot write {shown(target)}: {cause.rstrip('.')}.") from error


@dataclass(frozen=True)
class Destination:
    """A path or URL to write. Without `force`, a file that is there is never replaced."""

    target: str
    force: bool = False

    def check(self) -> None:
        """Fail now, not after a long job, if the file cannot be written."""
        with writing(self.target):
            self._refuse_existing()
            filesystem, path = self._place()
            folder = path.rpartition("/")[0]
            if not is_url(self.target) and not Path(folder or "/").is_dir():
                raise InputError(
                    f"Cannot write {shown(self.target)}: there is no folder {Path(self.target).parent}."
                )
            probe = f"{folder}/{_hidden_name()}"
            try:
                filesystem.open_output_stream(probe).close()
            finally:
                with suppress(OSError):
                    filesystem.delete_file(probe)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A local path to write to. It becomes the target if the block succeeds, and is removed otherwise."""
        filesystem, path = self._place()
        local = isinstance(filesystem, fs.LocalFileSystem)
        # An upload cannot be called off: pyarrow completes it on any close. So it starts from a whole file.
        draft = (Path(path).parent if local else Path(tempfile.gettempdir())) / _hidden_name()
        try:
            with writing(self.target):
                draft.touch(0o666 if local else 0o600, exist_ok=False)
                if local and Path(path).exists():
                    shutil.copymode(path, draft)
            yield draft
            with writing(self.target):
                self._refuse_existing()
                if local:
                    draft.replace(path)
                else:
                    fs.copy_files(draft, path, destination_filesystem=filesystem, use_threads=False)
        finally:
            draft.unlink(missing_ok=True)

    def _place(self) -> tuple[fs.FileSystem, str]:
        if is_url(self.target):
            filesystem, path = locate(self.target)
            return filesystem, path
        return fs.LocalFileSystem(), Path(self.target).expanduser().resolve().as_posix()

    def _refuse_existing(self) -> None:
        filesystem, path = self._place()
        kind = filesystem.get_file_info(path).type
        if kind == fs.FileType.File and not self.force:
            raise InputError(f"{shown(self.target)} exists already. Use --force to replace it.")
        if kind not in (fs.FileType.File, fs.FileType.NotFound):
            raise InputError(f"Cannot write {shown(self.target)}: it is a folder or a device, not a file.")


def check_targets(targets: Mapping[str, str], inputs: Sequence[str], force: bool) -> None:
    """Make sure that each option's file can be written, and is neither an input nor another option's."""
    read = {_identity(path) for path in inputs}
    taken: dict[object, str] = {}
    for option, target in targets.items():
        identity = _identity(target)
        if identity in read:
            raise InputError(
                f"{shown(target)} is an input, so it cannot also be the {option}. Choose another path."
            )
        if identity in taken:
            raise InputError(f"{shown(target)} cannot be both the {taken[identity]} and the {option}.")
        taken[identity] = option
        Destination(target, force).check()


def _identity(location: str) -> object:
    """Equal for two names of the same file."""
    filesystem, path = locate(location) if is_url(location) else (fs.LocalFileSystem(), location)
    if not isinstance(filesystem, fs.LocalFileSystem):
        return filesystem.type_name, path
    resolved = Path(os.path.realpath(Path(path).expanduser()))
    try:
        status = resolved.stat()
    except OSError:
        return resolved
    return status.st_dev, status.st_ino


def _hidden_name() -> str:
    """Readers of a folder pass over names that start with a dot."""
    return f".birchstream-{secrets.token_hex(6)}.tmp"
