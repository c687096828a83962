"""Times the command in turn with a peer."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from inputs import Inputs

LARGE_DAY = 750_000  # three such days are 2 GB

# A child's peak memory starts at its parent's, so the parent must be small.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


class Measured(NamedTuple):
    seconds: float
    peak_mib: float
    output: str


def measured(command: list[str | Path]) -> Measured:
    """Of the whole process."""
    done = subprocess.run([sys.executable, "-c", LAUNCHER, *command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command} failed: {done.stderr}")
    elapsed, peak_kib = done.stderr.split()[-2:]
    return Measured(float(elapsed), int(peak_kib) / 1024, done.stdout)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Contest:
    def __init__(self, inputs: Inputs, rounds: int) -> None:
        self.inputs, self.rounds = inputs, rounds

    def call(self, project: Path, *arguments: str) -> None:
        subprocess.run([self.inputs.icebrew, "-C", project, *arguments], check=True, capture_output=True)

    def report(self, label: str, theirs: Callable[[], object], ours: Callable[[], object], rounds: int = 0) -> None:
        self.compare(label, lambda: seconds(theirs), lambda: seconds(ours), rounds)

    def compare(self, label: str, theirs: Callable[[], float], ours: Callable[[], float], rounds: int = 0) -> None:
        """Each side returns its own seconds."""
        turns = [(theirs(), ours()) for _ in range(rounds or self.rounds)]
        peer, own = (median(times) for times in zip(*turns, strict=True))
        print(f"| {label} | {peer:.3g} s | {own:.3g} s | {peer / own:.2f}x |")
