"""The Python package, against Feast and against the same calls of the command."""

import shutil
from functools import partial
from pathlib import Path
from statistics import median

import icebrew
import pandas as pd
import pyarrow.parquet as pq
from features import FeatureRace
from timing import LARGE_DAY, seconds

QUERY = "SELECT country, count(DISTINCT device), avg(price) FROM actions.list_viewed_v1 GROUP BY country"


class PackageRace(FeatureRace):
    def python(self) -> None:
        """The command is the crate's call in a process of its own. A ratio under 1 is what Python adds."""
        shop, history = self.inputs.shop(LARGE_DAY, 3), self.stored_history(500_000)
        labels, out = history / "labels.parquet", history / "out.parquet"

        def afresh(folder: Path) -> icebrew.Project:
            shutil.rmtree(folder / "warehouse")
            return icebrew.open(folder)

        self.call(shop, "run")
        self.report("run", lambda: self.call(afresh(shop).path, "run"), lambda: afresh(shop).run())
        project = icebrew.open(shop)
        self.report("sql", lambda: self.call(shop, "sql", QUERY), lambda: project.sql(QUERY).to_arrow())
        self.report("check", lambda: self.call(shop, "check", "--rescan"), lambda: project.check(rescan=True))
        write = ["features", "write", "history_v1", "history.parquet", "--key", "user_id"]
        frame = pq.read_table(history / "history.parquet")
        self.report(
            "write",
            lambda: self.call(afresh(history).path, *write),
            lambda: afresh(history).features.write(frame, "history_v1", key="user_id"),
        )
        features, frame = icebrew.open(history).features, pq.read_table(labels)
        join = ["features", "join", str(labels), "--time", "ts", "--use", "history_v1", "-o", str(out)]
        theirs = partial(self.call, history, *join)
        self.report("join", theirs, lambda: features.join(frame, "history_v1", time="ts").write(out))
        theirs = partial(self.call, history, "features", "read", "history_v1", "-o", str(out))
        self.report("read", theirs, lambda: features.read("history_v1").write(out))

    def feast_python(self) -> None:
        if self.feast is None:
            print("| Feast | skipped: pass --feast PYTHON |")
            return
        self.against_feast(self.stored_history(50_000), reads=[1, 100])
        self.against_feast(self.stored_history(500_000), reads=[])

    def against_feast(self, folder: Path, reads: list[int]) -> None:
        with self.feast_beside(folder) as feast:
            features, labels = icebrew.open(folder).features, pd.read_parquet(folder / "labels.parquet")

            def join() -> float:
                return seconds(lambda: features.join(labels, "history_v1", time="ts").to_pandas())

            def get(count: int) -> float:
                keys = [[{"user_id": turn + n} for n in range(count)] for turn in range(500)]
                return median(seconds(partial(features.get, "history_v1", some)) for some in keys)

            self.compare(f"training set of {len(labels)} labels, Feast", partial(feast, "join"), join)
            if reads:
                feast("push")
                features.push("history_v1")
            for count in reads:
                self.compare(f"online read of {count} keys, Feast", partial(feast, str(count)), partial(get, count))
