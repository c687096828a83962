"""Races of the feature store: training sets and pushes."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
from timing import Contest, free_port, seconds

MONTH = 30 * 86_400


def make_history(folder: Path, keys: int) -> None:
    """20 updates of 8 features for each key, and 10 labels, of which a tenth have an unknown key."""
    features = ", ".join(f"hash(range, {n}) % 100000 / 100 AS f{n}" for n in range(8))
    start = "TIMESTAMPTZ '2026-03-01 00:00:00Z'"
    update = f"{start} + to_seconds(range // {keys} * {MONTH // 20} + hash(range) % {MONTH // 20})"
    history = f"SELECT range % {keys} AS user_id, {update} AS timestamp, {features} FROM range({20 * keys})"
    labels = f"""SELECT range AS label_id, (hash(range, 'key') % {keys * 11 // 10})::BIGINT AS user_id,
        {start} + to_seconds(hash(range, 'time') % {MONTH}) AS ts FROM range({10 * keys})"""
    for name, rows in [("history", f"{history} ORDER BY timestamp::DATE, user_id"), ("labels", labels)]:
        duckdb.execute(f"COPY ({rows}) TO '{folder}/{name}.parquet' (COMPRESSION zstd)")
    (folder / "icebrew.conf").write_text("name = race\n")


class FeatureRace(Contest):
    feast: Path | None = None
    redis_address = ""

    def stored_history(self, keys: int) -> Path:
        project = self.inputs.kept(f"history-{keys}", lambda folder: make_history(folder, keys))
        shutil.rmtree(project / "warehouse", ignore_errors=True)
        write = ["features", "write", "history_v1", "history.parquet", "--key", "user_id"]
        print(f"| features write, {20 * keys} rows | {seconds(lambda: self.call(project, *write)):.2f} s |")
        return project

    def join(self) -> None:
        for keys in (50_000, 500_000):
            self.join_labels(self.stored_history(keys), f"{10 * keys} labels")

    def join_labels(self, project: Path, label: str) -> None:
        labels, history, out = (project / f"{name}.parquet" for name in ("labels", "history", "out"))
        query = f"""SELECT l.*, h.* EXCLUDE (user_id, timestamp) FROM '{labels}' l
            ASOF LEFT JOIN '{history}' h ON l.user_id = h.user_id AND ts >= timestamp"""
        frame = (
            pl.scan_parquet(labels)
            .sort("ts")
            .join_asof(
                pl.scan_parquet(history).sort("timestamp"),
                left_on="ts",
                right_on="timestamp",
                by="user_id",
                check_sortedness=False,
            )
        )
        call = ["features", "join", str(labels), "--time", "ts", "--use", "history_v1", "-o", str(out)]
        copy = f"COPY ({query}) TO '{out}' (COMPRESSION zstd)"

        def afresh(work: Callable[[], object]) -> float:
            """Replacing a large file costs the file system more than making one."""
            out.unlink(missing_ok=True)
            return seconds(work)

        peers: dict[str, Callable[[], object]] = {
            "DuckDB": lambda: duckdb.execute(copy),
            "Polars": lambda: frame.drop("timestamp").sink_parquet(out),
        }
        for peer, work in peers.items():
            self.compare(f"{label}, {peer}", partial(afresh, work), partial(afresh, partial(self.call, project, *call)))

    def push(self) -> None:
        if self.feast is None:
            print("| push | skipped: pass --feast PYTHON |")
            return
        project = self.stored_history(500_000)
        with self.feast_beside(project) as feast:
            push = partial(self.call, project, "features", "push", "history_v1", "--full")
            self.compare("push of 500000 keys, Feast", partial(feast, "push"), partial(seconds, push))

    def feast_command(self, job: str, project: Path) -> list[str]:
        return [str(self.feast), str(Path(__file__).with_name("feast_peer.py")), job, str(project), self.redis_address]

    @contextmanager
    def feast_beside(self, project: Path) -> Iterator[Callable[[str], float]]:
        """Gives the project a Redis, and yields what times a job of Feast's on the same."""
        port = str(free_port())
        self.redis_address = f"127.0.0.1:{port}"
        (project / "icebrew.conf").write_text(f'online.url = "redis://{self.redis_address}"\n')

        def feast(job: str) -> float:
            done = subprocess.run(self.feast_command(job, project), check=True, capture_output=True)
            return float(done.stdout.split()[-1])

        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
        with (
            tempfile.TemporaryDirectory() as scratch,
            subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL) as server,
        ):
            try:
                yield feast
            finally:
                server.kill()
