"""`package_job.py PROJECT WORDS…` does with the package what the command does, and prints the seconds taken."""

import sys

import icebrew
import pyarrow.parquet as pq
from peers import timed


def call(project: icebrew.Project, words: list[str]) -> None:
    match words:
        case ["run", *targets]:
            project.run(targets)
        case ["check", suite, "--rescan"]:
            project.check(suite, rescan=True)
        case ["sql", statement]:
            project.sql(statement).to_arrow()
        case ["features", "write", name, file, "--key", key]:
            project.features.write(pq.ParquetFile(file).read(), name, key=key)
        case ["features", "join", labels, "--time", time, "--use", name, "-o", out]:
            project.features.join(labels, name, time=time).write(out)
        case ["features", "read", name, "-o", out]:
            project.features.read(name).write(out)
        case ["features", "push", name, "--full"]:
            project.features.push(name, full=True)
        case ["erase", person]:
            column, value = person.split("=")
            project.erase(dry_run=False, **{column: value})
        case _:
            sys.exit(f"there is no job `{' '.join(words)}`")


if __name__ == "__main__":
    with timed():
        call(icebrew.open(sys.argv[1]), sys.argv[2:])
