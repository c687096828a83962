"""The projects that are raced. Each is made once, and kept for the next race."""

import gzip
import random
import shutil
import subprocess
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import orjson

HOURLY = """
sources.live { path = "{{ ds }}-{{ hour }}.jsonl", every = 1h }
parsers { id_v1 { path = id, type = long }, sku_v1 { path = sku, type = long } }
parsers { sent_v1 { path = sent, type = timestamp } }
actions.seen_v1 { source = live, time = sent, dedup.key = [id], columns { id = id_v1, sku = sku_v1, sent = sent_v1 } }
features.seen_v1 { key = [sku], every = 1h, from = actions.seen_v1, aggregate.n { op = count, windows = [1h, 24h] } }
"""


class Inputs:
    def __init__(self, icebrew: Path, data: Path) -> None:
        self.icebrew, self.data = icebrew, data

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        folder, done = self.data / name, self.data / f"{name}.done"
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            done.touch()
        return folder

    def shop(self, events: int, days: int, first_day: str = "2026-01-05", seed: int = 7) -> Path:
        options = ["--events", str(events), "--days", str(days), "--from", first_day, "--seed", str(seed), "--clean"]
        return self.kept(
            f"shop-{first_day}-{days}x{events}",
            lambda folder: subprocess.run([self.icebrew, "init", folder, *options], check=True, capture_output=True),
        )

    def hours(self, events: int, count: int, first: int = 0) -> Path:
        """A file for each hour, counted from the start of 2026, and an hourly set over them."""

        def make(folder: Path) -> None:
            (folder / "icebrew.conf").write_text(HOURLY)
            for number in range(first, first + count):
                start = datetime(2026, 1, 1) + timedelta(hours=number)
                rows = f"""SELECT {number * 10**6} + range AS id, hash(range, {number}) % 20000 AS sku,
                    TIMESTAMP '{start}' + to_seconds(range % 3600) AS sent FROM range({events})"""
                duckdb.execute(f"COPY ({rows}) TO '{folder}/{start:%F-%H}.jsonl' (FORMAT json)")

        return self.kept(f"hours-{first}-{count}x{events}", make)

    def rewritten(self, shop: Path, name: str, suffix: str, rewrite: Callable[[bytes], bytes]) -> Path:
        def make(folder: Path) -> None:
            project_file = (shop / "icebrew.conf").read_text()
            (folder / "icebrew.conf").write_text(project_file.replace("*.jsonl", f"*.jsonl{suffix}"))
            for file in shop.glob("raw/*/*"):
                copy = folder / f"{file.relative_to(shop)}{suffix}"
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(rewrite(file.read_bytes()))

        return self.kept(f"{shop.name}-{name}", make)

    def gzipped(self, shop: Path) -> Path:
        return self.rewritten(shop, "gzip", ".gz", lambda text: gzip.compress(text, compresslevel=6))

    def shuffled(self, shop: Path) -> Path:
        """Every object of every event has its keys in an order of its own."""
        chance = random.Random(1)

        def shuffle(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: shuffle(value[key]) for key in chance.sample(list(value), len(value))}
            return [shuffle(element) for element in value] if isinstance(value, list) else value

        def rewrite(text: bytes) -> bytes:
            return b"".join(orjson.dumps(shuffle(orjson.loads(line))) + b"\n" for line in text.splitlines())

        return self.rewritten(shop, "shuffled", "", rewrite)

    def ga4(self, events: Path, size: int) -> Path:
        """Copies of a GA4 export, each with visitors of its own, so that they are no duplicates."""

        def make(folder: Path) -> None:
            text = gzip.decompress(events.read_bytes()) if events.suffix == ".gz" else events.read_bytes()
            shutil.copy(Path(__file__).with_name("ga4.conf"), folder / "icebrew.conf")
            (folder / "raw").mkdir()
            for copy in range(-(-size // len(text))):
                own = text.replace(b'"user_pseudo_id":"', b'"user_pseudo_id":"%d.' % copy)
                (folder / "raw" / f"copy-{copy}.jsonl").write_bytes(own)

        return self.kept(f"ga4-{size}", make)
