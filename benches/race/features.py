"""What the races of the feature store share: a history with labels, Redis, and Feast."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from timing import Contest, free_port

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

    def history(self, keys: int) -> Path:
        return self.inputs.kept(f"history-{keys}", lambda folder: make_history(folder, keys))

    def stored_history(self, keys: int) -> Path:
        project = self.history(keys)
        shutil.rmtree(project / "warehouse", ignore_errors=True)
        self.call(project, "features", "write", "history_v1", "history.parquet", "--key", "user_id")
        return project

    def empty_redis(self) -> None:
        subprocess.run(
            ["redis-cli", "-u", f"redis://{self.redis_address}", "FLUSHALL"], check=True, capture_output=True
        )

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
                while subprocess.run(["redis-cli", "-p", port, "PING"], capture_output=True).returncode != 0:
                    if server.poll() is not None:
                        raise SystemExit("Redis did not start")
                yield feast
            finally:
                server.kill()
