"""The Python package against Feast."""

from functools import partial
from pathlib import Path
from statistics import median

import icebrew
import pandas as pd
from features import FeatureRace
from timing import seconds


class PackageRace(FeatureRace):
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
