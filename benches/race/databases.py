"""The copy of a PostgreSQL table, beside `psql` reading the same rows and keeping none."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from timing import Contest, free_port, seconds

TABLES = {
    "orders": """SELECT n::bigint AS id, md5(n::text)::uuid AS token, hashint4(n) % 500000 AS account,
        'H-' || abs(hashint4(n + 1)) % 90000 AS sku, (ARRAY['SE', 'PL', 'FR'])[n % 3 + 1] AS country,
        (random() * 900)::numeric(10, 2) AS price, n % 7 = 0 AS is_gift, now() - n * interval '1.3s' AS ordered_at,
        CASE WHEN n % 5 = 0 THEN 'Please leave it with the neighbour at number ' || n % 200 END AS note""",
    "stock": "SELECT n % 90000 AS product, n / 90000 AS depot, abs(hashint4(n)) % 50 AS units",
}


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    """Yields its address."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    run = partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
    run([programs / "initdb", "data", "-U", "racer", "-A", "trust", "-N"])
    run([programs / "pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start"])
    try:
        yield f"postgresql://racer@127.0.0.1:{port}/postgres?sslmode=disable"
    finally:
        run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"])


def psql(url: str, statement: str) -> None:
    subprocess.run(["psql", url, "-qc", statement], check=True, stdout=subprocess.DEVNULL)


def declare_copy(project: Path, url: str, table: str) -> None:
    source = f"sources.{table}.postgres {{ connection = db, table = {table} }}"
    (project / "icebrew.conf").write_text(f'connections.db {{ kind = postgres, url = "{url}" }}\n{source}')


class DatabaseRace(Contest):
    def database(self) -> None:
        with tempfile.TemporaryDirectory() as server, postgres(Path(server)) as url:
            for name, columns in TABLES.items():
                for rows in (500_000, 5_000_000):
                    self.copy(url, f"{name}_{rows}", f"{columns} FROM generate_series(1, {rows}) AS n")

    def copy(self, url: str, table: str, query: str) -> None:
        def copy_anew() -> float:
            with tempfile.TemporaryDirectory(dir=self.inputs.data) as project:
                declare_copy(Path(project), url, table)
                return seconds(lambda: self.call(Path(project), "run"))

        for statement in [f"CREATE TABLE {table} AS {query}", f"VACUUM FREEZE {table}", "CHECKPOINT"]:
            psql(url, statement)
        os.sync()
        to_nowhere = partial(psql, url, f"COPY {table} TO STDOUT (FORMAT binary)")
        self.compare(f"copy of {table}, psql", partial(seconds, to_nowhere), copy_anew)
