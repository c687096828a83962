"""`icebrew serve`: its pages on a large project, and online lookups against `feast serve`."""

import json
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from features import FeatureRace
from playwright.sync_api import sync_playwright
from timing import free_port, seconds

ACTIONS, SETS, DAYS, LOOKUPS = 450, 50, 365, 3000
PAGES = [
    "",
    "search?q=price",
    "tables/actions.e7_v1",
    "tables/actions.e7_v1?tab=Definition",
    "tables/actions.e7_v1?tab=Storage",
    "parsers/price_v1",
    "lineage",
    "lineage?focus=column:actions.e7_v1:price",
    "quality",
    "checks/c7?days=365",
    "sources/app",
    "runs",
    "events",
    "editor?source=app&type=e7",
]
# The milliseconds until a page is painted, and until its slower parts are too.
VISIT = """async (hash) => {
  const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
  const until = async (busy) => {
    while (document.querySelector(busy)) await frame();
    return frame().then(() => performance.now() - start);
  };
  await new Promise((changed) => { addEventListener("hashchange", changed, { once: true }); location.hash = hash; });
  return [await until("main[aria-busy=true]"), await until("[aria-busy=true]")];
}"""


def make_large_project(folder: Path) -> None:
    types = {"id": "long", "at": "timestamp", "account": "long", "price": "double", "country": "string"}
    parsers = {f"{name}_v1": {"path": name, "type": kind} for name, kind in types.items()}
    action = {"source": "app", "time": "at", "columns": {name: f"{name}_v1" for name in types}}
    spend = {"spend": {"op": "sum", "column": "price", "windows": ["7d"]}}
    constraints = [{"metric": "size", "min": 1}, {"metric": "maximum", "column": "price", "max": 99}]
    definitions = {
        "sources": {"app": {"path": "raw/{{ ds }}/*"}},
        "parsers": parsers,
        "actions": {f"e{n}_v1": action | {"match": {"type": f"e{n}"}} for n in range(ACTIONS)},
        "features": {
            f"f{n}_v1": {"key": ["account"], "from": f"actions.e{n}_v1", "aggregate": spend} for n in range(SETS)
        },
        "checks": {
            f"c{n}": {"table": f"actions.e{n}_v1", "level": "warning", "constraints": constraints} for n in range(SETS)
        },
    }
    (folder / "icebrew.conf").write_text(json.dumps(definitions, indent=1))
    chance = random.Random(1)
    for day in (date(2025, 1, 1) + timedelta(n) for n in range(DAYS)):
        common = {"at": f"{day}T12:00:00Z", "country": "DE"}
        events = (
            common | {"type": f"e{n % ACTIONS}", "id": n, "account": n % 7, "price": chance.random() * 100}
            for n in range(2 * ACTIONS)
        )
        (folder / f"raw/{day}").mkdir(parents=True)
        (folder / f"raw/{day}/a.jsonl").write_text("\n".join(map(json.dumps, events)))


@contextmanager
def serving(*command: str | Path) -> Iterator[int]:
    """The command's last argument is added: the port, which it yields."""
    port = free_port()
    with subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def p99(port: int, path: str, bodies: Sequence[object]) -> float:
    """On a bare socket, because an HTTP client in Python takes longer than the lookup that it times."""
    times = []
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answers:
        for body in map(json.dumps, bodies):
            head = f"host: 127.0.0.1:{port}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
            request, length = f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode(), 0
            started = time.perf_counter()
            connection.sendall(request)
            status = answers.readline()
            while line := answers.readline().strip():
                if line.startswith(b"content-length:"):
                    length = int(line.split()[1])
            text = answers.read(length)
            times.append(time.perf_counter() - started)
            assert status.split()[1] == b"200" and (b"PRESENT" in text or b'"found"' in text), text
    return quantiles(times[len(times) // 10 :], n=100)[-1]


class WebRace(FeatureRace):
    def pages(self) -> None:
        project = self.inputs.kept("500-tables", make_large_project)
        print(f"| build {ACTIONS + SETS} tables of {DAYS} days | {seconds(lambda: self.call(project, 'run')):.1f} s |")
        with serving(self.inputs.icebrew, "-C", project, "serve", "--port") as port, sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}/#/nowhere")
            turns = [[page.evaluate(VISIT, f"/{address}") for address in PAGES] for _ in range(2 * self.rounds)]
            for address, visits in zip(PAGES, zip(*turns, strict=True), strict=True):
                drawn, whole = zip(*visits, strict=True)
                print(
                    f"| /{address} | {median(drawn):.0f} ms | at most {max(drawn):.0f} | whole {median(whole):.0f} ms |"
                )
            reread = partial(
                page.request.get, f"http://127.0.0.1:{port}/api/project", headers={"cache-control": "no-cache"}
            )
            print(f"| reading the project again | {min(seconds(reread) for _ in range(3)):.2f} s |")

    def lookups(self) -> None:
        if self.feast is None:
            print("| lookups | skipped: pass --feast PYTHON |")
            return
        project = self.stored_history(50_000)
        with self.feast_beside(project) as feast:
            feast("push")
            self.call(project, "features", "push", "history_v1")
            ours = serving(self.inputs.icebrew, "-C", project, "serve", "--port")
            with ours as own_port, serving(*self.feast_command("serve", project)) as port:
                names = [f"history:f{n}" for n in range(8)]
                for count in (1, 100):
                    batches = [range(turn, turn + count) for turn in range(LOOKUPS)]
                    asked = [{"features": names, "entities": {"user_id": list(keys)}} for keys in batches]
                    own = [{"keys": [{"user_id": key} for key in keys]} for keys in batches]
                    self.compare(
                        f"p99 of {count} keys over HTTP, Feast",
                        partial(p99, port, "/get-online-features", asked),
                        partial(p99, own_port, "/api/online/history_v1", own),
                    )
