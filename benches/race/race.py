"""Races icebrew against other engines, and against itself as its input grows. Prints Markdown table rows."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import duckdb
from back_ends import BackEndRace
from cluster import ClusterRace
from databases import DatabaseRace
from features import FeatureRace
from inputs import Inputs
from overview import OverviewRace
from package import PackageRace
from pipelines import PipelineRace
from tables import TableRace
from timing import LARGE_DAY, measured
from web import WebRace

ROWS_IN_FILES = "SELECT sum(num_rows) FROM parquet_file_metadata(?)"


class Timing(NamedTuple):
    seconds: float
    peak_mib: float
    report: dict[str, Any]

    def written(self) -> int:
        return sum(table["written"] for table in self.report["tables"])


def size(folder: Path, pattern: str = "**/*") -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern) if file.is_file())


class Race:
    def __init__(self, options: argparse.Namespace) -> None:
        self.icebrew: Path = options.icebrew
        self.rounds: int = options.rounds
        self.ga4_events: Path | None = options.ga4
        self.inputs = Inputs(options.icebrew, options.data)

    def run(self, project: Path, *arguments: str) -> Timing:
        done = measured([self.icebrew, "-C", project, "--json", "run", *arguments])
        return Timing(done.seconds, done.peak_mib, json.loads(done.output))

    def build(self, project: Path) -> Timing:
        shutil.rmtree(project / "warehouse", ignore_errors=True)
        os.sync()
        return self.run(project, "actions")

    def against(self, label: str, project: Path, peers: list[str]) -> None:
        """Takes turns, and checks that each peer writes as many rows as icebrew."""
        ours: list[Timing] = []
        theirs: dict[str, list[float]] = {peer: [] for peer in peers}
        peer_bytes = {}
        for turn in range(self.rounds):
            ours.append(self.build(project))
            for peer in (peer for peer in peers if peer != "spark" or turn < 3):
                with tempfile.TemporaryDirectory() as out:
                    command = [sys.executable, str(Path(__file__).with_name("peers.py")), peer, str(project), out]
                    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                    theirs[peer].append(float(printed.split()[-1]))
                    peer_bytes[peer] = size(Path(out))
                    files = [str(file) for file in Path(out).glob("**/*.parquet") if file.is_file()]
                    [(rows,)] = duckdb.execute(ROWS_IN_FILES, [files]).fetchall()
                    # DISTINCT also merges rows with a null in their key, which icebrew keeps.
                    if abs(rows - ours[-1].written()) > (rows // 100 if peer == "duckdb-ga4" else 0):
                        sys.exit(f"{peer} wrote {rows} rows, and icebrew {ours[-1].written()}")
        seconds = median(timing.seconds for timing in ours)
        for peer, times in theirs.items():
            figures = f"{median(times):.2f} s | {seconds:.2f} s | {median(times) / seconds:.2f}x"
            print(f"| {label}, {size(project / 'raw') / 1e9:.2f} GB | {peer} | {figures} |")
        if "duckdb" in peer_bytes:
            print(f"| {label}: disk | duckdb | {size(project / 'warehouse') / peer_bytes['duckdb']:.2f}x |")

    def shop(self) -> None:
        self.against("shop", self.inputs.shop(LARGE_DAY, 3), ["duckdb", "clickhouse"])

    def spark(self) -> None:
        self.against("shop", self.inputs.shop(LARGE_DAY, 3), ["spark"])

    def shuffled(self) -> None:
        self.against("shuffled keys", self.inputs.shuffled(self.inputs.shop(LARGE_DAY, 3)), ["duckdb"])

    def gzip(self) -> None:
        self.against("gzip", self.inputs.gzipped(self.inputs.shop(LARGE_DAY, 3)), ["duckdb"])

    def ga4(self) -> None:
        if self.ga4_events is None:
            print("| GA4 | skipped: pass --ga4 FILE |")
        else:
            self.against("GA4", self.inputs.ga4(self.ga4_events, 10**9), ["duckdb-ga4"])

    def memory(self) -> None:
        """One day of 5 GB, and a tenth of it, under a memory limit. The rows must equal those built without."""
        seconds = []
        for events in (600_000, 6_000_000):
            project = self.inputs.shop(events, 1)
            self.build(project)
            unlimited = self.digest(project)
            limit = project / "definitions" / "limit.conf"
            limit.parent.mkdir(exist_ok=True)
            limit.write_text("memory_limit = 512MiB\n")
            timings = [self.build(project) for _ in range(self.rounds)]
            limit.unlink()
            if self.digest(project) != unlimited:
                sys.exit("the memory limit changed the rows")
            seconds.append(median(timing.seconds for timing in timings))
            peak = max(timing.peak_mib for timing in timings)
            print(
                f"| one day of {size(project / 'raw') / 1e9:.1f} GB in 512MiB | {seconds[-1]:.2f} s | {peak:.0f} MiB |"
            )
        print(f"| ten times the input | {seconds[1] / seconds[0]:.1f}x the time |")

    def digest(self, project: Path) -> list[Any]:
        tables = sorted((project / "warehouse" / "actions").iterdir())
        query = "SELECT count(*), sum(hash(row)) FROM read_parquet(?) AS row"
        return [duckdb.execute(query, [f"{table}/data/*.parquet"]).fetchall() for table in tables]

    def history(self) -> None:
        """Adds a day to 365 that were built one by one. The two that it has late events for are as large."""
        for events in (100_000, LARGE_DAY):
            old, recent = self.inputs.shop(1_000, 363, "2025-01-07", seed=8), self.inputs.shop(events, 3)
            *days, new_day = sorted((old / "raw").iterdir()) + sorted((recent / "raw").iterdir())
            with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
                year, alone = Path(scratch, "year"), Path(scratch, "alone")
                for project in (year, alone):
                    (project / "raw").mkdir(parents=True)
                    shutil.copy(recent / "icebrew.conf", project)
                for day in days:
                    (year / "raw" / day.name).symlink_to(day)
                    self.run(year, "actions")
                idle = median(self.run(year, "actions").seconds for _ in range(self.rounds))
                for project in (year, alone):
                    (project / "raw" / new_day.name).symlink_to(new_day)
                catalog = year / "warehouse" / "catalog.db"
                before, added, single = catalog.read_bytes(), [], []
                for _ in range(self.rounds):
                    catalog.write_bytes(before)
                    os.sync()
                    added.append(self.run(year, "actions").seconds)
                    single.append(self.build(alone).seconds)
            figures = f"{median(added):.2f} s | alone {median(single):.2f} s | {median(added) / median(single):.2f}x"
            print(f"| a day of {events} events added to 365 | {figures} | nothing to do: {idle:.2f} s |")

    def hours(self) -> None:
        """Adds an hour of 100,000 events to 30 days of hours, of which the last three are as large."""
        old, recent = self.inputs.hours(100, 717), self.inputs.hours(100_000, 4, first=717)
        *hours, new_hour = sorted([*old.glob("*.jsonl"), *recent.glob("*.jsonl")], key=lambda file: file.name)
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            month, alone = Path(scratch, "month"), Path(scratch, "alone")
            for project in (month, alone):
                project.mkdir()
                shutil.copy(old / "icebrew.conf", project)
            for hour in hours:
                (month / hour.name).symlink_to(hour)
            self.run(month)
            for project in (month, alone):
                (project / new_hour.name).symlink_to(new_hour)
            catalog = month / "warehouse" / "catalog.db"
            before, added, single = catalog.read_bytes(), [], []
            for _ in range(self.rounds):
                catalog.write_bytes(before)
                shutil.rmtree(alone / "warehouse", ignore_errors=True)
                os.sync()
                added.append(self.run(month).seconds)
                single.append(self.run(alone).seconds)
        print(f"| an hour added to 720 | {median(added):.2f} s | alone {median(single):.2f} s |")


RACES = ["shop", "spark", "shuffled", "gzip", "ga4", "memory", "history", "hours"]
CONTESTS = {
    "overview": OverviewRace,
    **dict.fromkeys(["planning", "scans", "changes", "commits"], TableRace),
    **dict.fromkeys(["latency", "stream"], BackEndRace),
    "feast_python": PackageRace,
    **dict.fromkeys(["pages", "lookups"], WebRace),
    "cluster": ClusterRace,
    "database": DatabaseRace,
    "dag": PipelineRace,
}
ALL = [*RACES, *CONTESTS]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"some of {', '.join(ALL)}; by default all")
    parser.add_argument("--icebrew", type=Path, required=True)
    parser.add_argument("--crate-job", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where inputs are kept")
    parser.add_argument("--ga4", type=Path, help="a GA4 export as JSON Lines, plain or .gz")
    parser.add_argument("--feast", type=Path, help="a Python that has feast[redis,duckdb]")
    parser.add_argument("--airflow", type=Path, help="the `airflow` command of Airflow 3")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.races) - set(ALL):
        parser.error(f"unknown races: {', '.join(unknown)}")
    race, FeatureRace.feast, PipelineRace.airflow = Race(arguments), arguments.feast, arguments.airflow
    OverviewRace.crate_job = arguments.crate_job
    for name in arguments.races or ALL:
        getattr(race if name in RACES else CONTESTS[name](race.inputs, race.rounds), name)()
        sys.stdout.flush()
