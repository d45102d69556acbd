"""Writes output so that a failure leaves the old file as it was."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of the file's, if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device has nothing to keep
        with open(path, "wb") as stream:
            yield stream
        return
    real = Path(os.path.realpath(path))
    try:
        folder = tempfile.TemporaryDirectory(prefix=".fmatic-", dir=real.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with folder:
        draft = Path(folder.name, "draft")
        with open(draft, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if real.exists():
            shutil.copymode(real, draft)
        os.replace(draft, real)
