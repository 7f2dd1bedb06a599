"""Time one whole process, and read its peak memory."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# A child starts with its parent's peak memory, so a small launcher stands in between.
_LAUNCHER = """
import json, os, resource, subprocess, sys, time
cap, stdin, stdout, *command = sys.argv[1:]
if int(cap):
    resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
with open(stdin, "rb") as source, open(stdout, "wb") as sink:
    started = time.perf_counter()
    code = subprocess.run(command, stdin=source, stdout=sink).returncode
    seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([code, seconds, peak * (1 if sys.platform == "darwin" else 1024)]))
"""


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int


def measure(command, stdin=None, stdout=None, memory_cap=0, exit_codes=(0,)):
    streams = [stdin or os.devnull, stdout or os.devnull]
    launch = [sys.executable, "-S", "-c", _LAUNCHER, memory_cap, *streams, *command]
    done = subprocess.run(list(map(str, launch)), capture_output=True, text=True, check=True)
    code, seconds, peak = json.loads(done.stdout)
    if code not in exit_codes:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {code}:\n{done.stderr}")
    return Measured(seconds, peak)


def warm(command):
    """Bring the files that a command names into the page cache."""
    for path in (argument for argument in command if isinstance(argument, Path)):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass
