"""What a scheduler and two executors cost beside one process, over MinIO. It reads Linux's /proc."""

import os
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from back_ends import minio, upload_shop
from timing import LARGE_DAY, Contest, free_port

# A whole run, and then one in stages.
SERIES = [[["run"]], [["run", "actions"], ["run", "features"], ["check", "--rescan"]]]


def processor_seconds(process: subprocess.Popen[bytes]) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class ClusterRace(Contest):
    def cluster(self) -> None:
        shop, port = self.inputs.shop(LARGE_DAY, 3), str(free_port())
        url, gigabytes = f"df://127.0.0.1:{port}", sum(file.stat().st_size for file in shop.glob("raw/*/*")) / 1e9
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch, ExitStack() as stack:
            storage = stack.enter_context(minio(Path(scratch, "minio")))
            make_project, servers = upload_shop(shop, storage, Path(scratch)), []
            slots = str(max(1, (os.cpu_count() or 1) // 2))
            for role in [["scheduler", "--port", port], *[["executor", "--scheduler", url, "--slots", slots]] * 2]:
                servers.append(stack.enter_context(subprocess.Popen([str(self.inputs.icebrew), "cluster", *role])))
                stack.callback(servers[-1].terminate)
            time.sleep(2)

            def measure(project: Path, *call: str) -> list[float]:
                """The seconds of the clock, and the processor's for the driver and each server."""

                def now() -> list[float]:
                    own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                    return [time.perf_counter(), own, *map(processor_seconds, servers)]

                before = now()
                self.call(project, *call)
                return [end - start for start, end in zip(before, now(), strict=True)]

            for calls in SERIES:
                turns = []
                for _ in range(self.rounds):
                    here, there = make_project(storage), make_project(storage)
                    turns.append([measure(here, *call)[:2] + measure(there, *call, "--cluster", url) for call in calls])
                for call, figures in zip(calls, zip(*turns, strict=True), strict=True):
                    clock, local, cluster_clock, driver, scheduler, *both = map(median, zip(*figures, strict=True))
                    total, busier = (
                        driver + scheduler + sum(both),
                        median(max(it[-2:]) / sum(it[-2:]) for it in figures),
                    )
                    print(
                        f"| {' '.join(call)}, {gigabytes:.2f} GB | clock {clock:.2f} s, {cluster_clock:.2f} s "
                        f"| processor {local:.2f} s, {total:.2f} s | {total / local:.2f}x | driver {driver:.2f} s, "
                        f"{driver / total:.1%} | scheduler {scheduler:.2f} s | busier executor {busier:.0%} |"
                    )
