"""Runs a command, and writes its seconds, peak bytes and exit code to a file.

A process's peak memory starts from its parent's, so the parent has to be this small.
"""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    result, *command = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    Path(result).write_text(f"{time.perf_counter() - started} {usage.ru_maxrss * 1024} {status}")
