"""Files that hold row values."""

import os
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path) -> BinaryIO:
    """For writing. A file that this creates is its owner's alone, and one that exists keeps its permissions."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
