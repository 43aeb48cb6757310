"""Content digests of input files, and the check that the files have not changed since."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from cosim.errors import CosimError, MissingDependency

# (file name, content digest) of each file. Directories are left out, so a project can be moved.
type FileDigests = tuple[tuple[str, str], ...]


def get_file_version(path: Path) -> tuple[int, ...]:
    """A cache key that changes when the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_file_digests(paths: Iterable[Path]) -> FileDigests:
    try:
        return tuple((path.name, _compute_digest(path, get_file_version(path))) for path in paths)
    except OSError as error:
        raise MissingDependency(f"{error.filename}: {error.strerror}.", "Check the path.") from None


def verify_file_digests(expected: FileDigests, paths: Iterable[Path]) -> None:
    """Raise CosimError unless `paths` include a file with each of the `expected` contents."""
    actual_digests = {file_digest for _, file_digest in compute_file_digests(paths)}
    if names := [name for name, file_digest in expected if file_digest not in actual_digests]:
        raise CosimError(
            f"the input file {', '.join(names)} differs from the version that this job started with, so its "
            "runs would mix two versions. Restore that version (on every worker) and repeat the command to "
            "resume, or repeat it now to start again. If the code itself writes the file, list it under "
            "ignored_files in [plant]."
        )


@cache
def _compute_digest(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()
