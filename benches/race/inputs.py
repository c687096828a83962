"""The projects that are raced. Each is made once, and kept for the next race."""

import gzip
import random
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson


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
