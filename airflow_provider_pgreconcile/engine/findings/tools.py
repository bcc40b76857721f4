"""What the row diffs of an audit share."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from datetime import datetime

from ..config import Config
from ..diff.locate import Tuning
from ..diff.workbench import Workbench
from ..history import History
from ..progress import Progress
from ..store import Store


@dataclass(frozen=True)
class Tools:
    store: Store
    history: History
    bench: Workbench
    progress: Progress
    tuning: Tuning
    config: Config
    stopping: threading.Event
    secret: bytes  # behind the fingerprints
    now: datetime
