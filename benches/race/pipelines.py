"""What a scheduler adds to tasks that do nothing."""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from timing import Contest

AIRFLOW_DAG = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

with DAG("{name}"):
    tasks = [BashOperator(task_id=f"t{{n}}", bash_command="echo {{{{ ds }}}}") for n in range(50)]
    if {is_chain}:
        chain(*tasks)
"""


class PipelineRace(Contest):
    airflow: Path | None = None

    def dag(self) -> None:
        if self.airflow is None:
            print("| DAGs | skipped: pass --airflow COMMAND |")
            return
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            folder = Path(scratch)
            (folder / "dags").mkdir()
            variables = os.environ | {"AIRFLOW_HOME": scratch, "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
            run = partial(subprocess.run, env=variables, check=True, capture_output=True)
            run([self.airflow, "db", "migrate"])
            for name, is_chain in {"chain": True, "side_by_side": False}.items():
                (folder / "dags" / "dag.py").write_text(AIRFLOW_DAG.format(name=name, is_chain=is_chain))
                tasks = {
                    f"t{n}": {"bash": "echo {{ ds }}", "after": [f"t{n - 1}"] if is_chain and n else []}
                    for n in range(50)
                }
                (folder / "icebrew.conf").write_text(json.dumps({"dags": {name: {"tasks": tasks}}}))
                theirs = partial(run, [self.airflow, "dags", "test", name, "2026-03-01"])
                ours = partial(self.call, folder, "dag", "run", name, "--to", "2026-03-01", "--rerun")
                self.report(f"50 tasks, {name}", theirs, ours)
