"""Each job at several sizes, through the command, the crate and Python, beside its fastest peer."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from features import FeatureRace
from jobs import HERE, Command, Row, forget
from operations import Operations
from shapes import SHAPES, Shape
from table_peers import QUERY, SUITE
from timing import Measured, measured

PAGE = HERE.parents[1] / "docs/performance.md"
HEAD = "| Job | Size | Fastest peer | Its time | Command | Crate | Python |\n" + "| --- " * 7 + "|"
# A row gets no further round after this.
SECONDS_PER_ROW = 30


def self_timed(command: Command) -> Measured:
    done = measured(command)
    return done._replace(seconds=float(done.output.split()[-1]))


class OverviewRace(FeatureRace, Operations):
    crate_job: Path

    def overview(self) -> None:
        """Writes the table into the page."""
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            self.out = Path(scratch, "out")
            groups = [self.shop_rows(), self.window_rows(), self.store_rows(), self.delete_rows(), self.upkeep_rows()]
            groups += [self.erasure_rows(), self.database_rows(), self.stream_rows(), self.shape_rows()]
            jobs: dict[str, list[str]] = {}
            for row in (row for group in groups for row in group):
                lines = jobs.setdefault(row.job, [])
                lines.append(f"| {'' if lines else row.job} | {row.size} | {self.figures(row)} |")
                print(row.job, lines[-1], flush=True)
        table = "\n".join([HEAD, *(line for lines in jobs.values() for line in lines)])
        PAGE.write_text(re.sub(rf"{re.escape(HEAD)}(\n\|.*)*", lambda _: table, PAGE.read_text()))

    def figures(self, row: Row) -> str:
        ours = {
            "command": partial(measured, [self.inputs.icebrew, "-C", row.project, *row.words]),
            "crate": partial(self_timed, [self.crate_job, row.project, *row.words]),
            "Python": partial(self_timed, [sys.executable, HERE / "package_job.py", row.project, *row.words]),
        }
        sides = {name: partial(self_timed, command) for name, command in row.peers.items()}
        sides |= {name: side for name, side in ours.items() if row.in_python or name != "Python"}
        turns: dict[str, list[Measured]] = {name: [] for name in sides}
        started = time.monotonic()
        while len(turns["command"]) < self.rounds and time.monotonic() - started < SECONDS_PER_ROW:
            for name, side in sides.items():
                row.reset()
                shutil.rmtree(self.out, ignore_errors=True)
                self.out.mkdir()
                os.sync()
                turns[name].append(side())
        seconds = {name: median(turn.seconds for turn in own) for name, own in turns.items()}
        peak = {name: f"{max(turn.peak_mib for turn in own):,.0f}" for name, own in turns.items()}
        peer = min(row.peers, key=seconds.__getitem__)
        ratios = [f"{seconds[peer] / seconds[name]:.1f}x ({peak[name]})" if name in sides else "" for name in ours]
        return " | ".join([peer, f"{seconds[peer]:.3g} s ({peak[peer]})", *ratios])

    def shop_rows(self) -> Iterator[Row]:
        for events in (15_000, 150_000, 1_500_000):
            shop, size = self.inputs.shop(events, 3), f"{3 * events:,} events"
            of_shop, of_tables = partial(self.peers, "peers.py", shop), partial(self.peers, "table_peers.py", shop)
            peers = of_shop(DuckDB="duckdb", ClickHouse="clickhouse")
            yield Row("the shop's actions", size, shop, ["run", "actions"], peers, partial(forget, shop))
            peers, reset = of_shop(DuckDB="duckdb-features"), partial(forget, shop, "features")
            yield Row("the shop's feature sets", size, shop, ["run", "features"], peers, reset)
            yield Row("a query", size, shop, ["sql", QUERY.format("actions.list_viewed_v1")], of_tables(DuckDB="query"))
            suite = shop / "definitions/wide.conf"
            suite.parent.mkdir(exist_ok=True)
            suite.write_text(SUITE)
            try:
                yield Row("15 checks", size, shop, ["check", "wide", "--rescan"], of_tables(DuckDB="checks"))
            finally:
                suite.unlink()

    def window_rows(self) -> Iterator[Row]:
        for events in (35_000, 350_000, 3_500_000):
            project = self.shaped(Shape(events, files=1, days=35))
            self.call(project, "run", "actions")
            peers, reset = self.peers("table_peers.py", project, DuckDB="windows"), partial(forget, project, "features")
            yield Row("windows for 35 days", f"{events:,} events", project, ["run", "features"], peers, reset)

    def store_rows(self) -> Iterator[Row]:
        for keys in (5_000, 50_000, 500_000):
            project, size = self.history(keys), f"{20 * keys:,} rows"
            peers, out = partial(self.peers, "table_peers.py", project), ["-o", str(self.out / "rows.parquet")]
            write = ["features", "write", "history_v1", str(project / "history.parquet"), "--key", "user_id"]
            yield Row("`features write`", size, project, write, peers(DuckDB="write"), partial(forget, project))
            yield Row("`features read`", size, project, ["features", "read", "history_v1", *out], peers(DuckDB="read"))
            join = ["features", "join", str(project / "labels.parquet"), "--time", "ts", "--use", "history_v1", *out]
            labels = f"{10 * keys:,} labels"
            yield Row("`features join`", labels, project, join, peers(DuckDB="join", Polars="polars_join"))
            if self.feast is not None:
                with self.feast_beside(project):
                    feast: Command = [*self.feast_command("push", project)]
                    push = ["features", "push", "history_v1", "--full"]
                    yield Row("`features push`", f"{keys:,} keys", project, push, {"Feast": feast}, self.empty_redis)

    def shape_rows(self) -> Iterator[Row]:
        for name, sizes in SHAPES.items():
            for shape in sizes:
                project = self.shaped(shape)
                peers = self.peers("table_peers.py", project, DuckDB="shape")
                yield Row(name, f"{shape.events:,} events", project, ["run"], peers, partial(forget, project))
