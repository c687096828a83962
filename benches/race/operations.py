"""The rows for keeping a warehouse: deletes, compaction, erasure, copies of databases and streams."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from back_ends import filled_topic
from databases import TABLES, declare_copy, postgres, psql
from jobs import Jobs, Row, forget
from shapes import Shape
from table_peers import DELETED, ERASED
from tables import EVENTS, TableRace


class Operations(Jobs, TableRace):
    def delete_rows(self) -> Iterator[Row]:
        for rows in (30_000, 300_000, 3_000_000):
            project, words = self.events(rows), ["sql", f"DELETE FROM race.t WHERE {DELETED}"]
            with self.restoring(project) as reset:
                peers = self.peers("table_peers.py", project, PyIceberg="delete")
                yield Row("deleting a row in 100", f"{rows:,} rows", project, words, peers, reset)

    def upkeep_rows(self) -> Iterator[Row]:
        for rows in (300_000, 3_000_000):
            tenths = [f"FROM ({EVENTS.format(rows=rows)}) WHERE id % 10 = {tenth}" for tenth in range(10)]
            sql = "CREATE TABLE race.t PARTITIONED BY (days(at)) WRITE ORDERED BY id AS "
            make = partial(self.create, sql=sql + "; INSERT INTO race.t ".join(f"SELECT * {it}" for it in tenths))
            project = self.inputs.kept(f"small-files-{rows}", make)
            with self.restoring(project) as reset:
                peers = self.peers("table_peers.py", project, DuckDB="compact")
                yield Row("`maintain` on 100 files", f"{rows:,} rows", project, ["maintain"], peers, reset, False)

    def erasure_rows(self) -> Iterator[Row]:
        for events in (350_000, 3_500_000):
            project = self.shaped(Shape(events, files=1, days=35))
            self.call(project, "run")
            with self.restoring(project) as reset:
                peers = self.peers("table_peers.py", project, DuckDB="erase")
                yield Row("erasing a person", f"{events:,} events", project, ["erase", ERASED], peers, reset)

    def database_rows(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as server, postgres(Path(server)) as url:
            for rows in (100_000, 1_000_000):
                orders = f"{TABLES['orders']} FROM generate_series(1, {rows}) AS n"
                psql(url, f"DROP TABLE IF EXISTS orders; CREATE TABLE orders AS {orders}")
                psql(url, "VACUUM FREEZE orders")
                with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
                    project = Path(scratch)
                    declare_copy(project, url, "orders")
                    (project / "address").write_text(url)
                    peers, reset = self.peers("table_peers.py", project, ClickHouse="copy"), partial(forget, project)
                    yield Row("copying a PostgreSQL table", f"{rows:,} rows", project, ["run"], peers, reset)

    def stream_rows(self) -> Iterator[Row]:
        for events in (15_000, 150_000):
            brokers, sent = filled_topic(self.inputs.shop(events, 3))
            with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
                project, words = Path(scratch), ["stream", "app", "--until-idle"]
                (project / "icebrew.conf").write_text(f'sources.app.kafka {{ brokers = "{brokers}", topic = events }}')
                (project / "address").write_text(brokers)
                peers, reset = self.peers("table_peers.py", project, PyIceberg="land"), partial(forget, project)
                yield Row("landing a Kafka topic", f"{sent:,} events", project, words, peers, reset, False)
