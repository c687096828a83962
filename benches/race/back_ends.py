"""What remote storage and streaming cost, beside the same work without them."""

import ctypes
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import boto3
import confluent_kafka
from timing import LARGE_DAY, Contest, free_port, seconds

# The mock cluster keeps 5 MB of a partition, as it is compressed.
PARTITIONS = 128


def pump(source: socket.socket, target: socket.socket, delay: float, is_idle: threading.Event) -> None:
    """Holds back the start of each request. The bytes stay in the kernel, so that the proxy costs little."""
    reader, writer = os.pipe()
    with suppress(OSError):
        while count := os.splice(source.fileno(), writer, 1 << 16):
            if delay < 0:
                is_idle.set()
            elif is_idle.is_set():
                is_idle.clear()
                time.sleep(delay)
            while count:
                count -= os.splice(reader, target.fileno(), count)
        target.shutdown(socket.SHUT_WR)
    os.close(reader)
    os.close(writer)


def delaying_proxy(port: int, delay: float) -> int:
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            is_idle = threading.Event()
            is_idle.set()
            for source, target, pause in [(*ends, delay), (*ends[::-1], -1)]:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=(source, target, pause, is_idle), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    port, secret = free_port(), uuid4().hex
    os.environ.update(AWS_ACCESS_KEY_ID="race", AWS_SECRET_ACCESS_KEY=secret, AWS_EC2_METADATA_DISABLED="true")
    settings = {"MINIO_ROOT_USER": "race", "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", str(folder), "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(3)
            yield port
        finally:
            server.kill()


def upload_shop(shop: Path, port: int, scratch: Path) -> Callable[[int], Path]:
    """Returns what makes a new project on the uploaded events, given the port at which to reach MinIO."""
    bucket = boto3.resource("s3", endpoint_url=f"http://127.0.0.1:{port}").Bucket("lake")
    bucket.create()
    for file in shop.glob("raw/*/*"):
        bucket.upload_file(str(file), str(file.relative_to(shop)))
    conf = (shop / "icebrew.conf").read_text().replace('"raw/', '"s3://lake/raw/')

    def make_project(port: int) -> Path:
        project = Path(tempfile.mkdtemp(dir=scratch))
        storage = f'warehouse = "s3://lake/{project.name}", storage.s3.endpoint = "http://127.0.0.1:{port}"'
        (project / "icebrew.conf").write_text(f"{conf}\n{storage}")
        return project

    return make_project


def mock_cluster(topic: str) -> str:
    """The Python client cannot choose the number of partitions, so this calls the library that it ships."""
    [file] = (Path(confluent_kafka.__file__).parents[1] / "confluent_kafka.libs").glob("librdkafka*")
    library = ctypes.CDLL(str(file))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    client = ctypes.c_void_p(library.rd_kafka_new(0, None, None, 0))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 1))
    library.rd_kafka_mock_topic_create(cluster, topic.encode(), PARTITIONS, 1)
    return str(library.rd_kafka_mock_cluster_bootstraps(cluster).decode())


def filled_topic(shop: Path) -> tuple[str, int]:
    """Returns the brokers of a topic `events` that holds the shop's events, and how many those are."""
    brokers = mock_cluster("events")
    producer = confluent_kafka.Producer({"bootstrap.servers": brokers, "compression.type": "lz4"})
    sent = 0
    for file in sorted(shop.glob("raw/*/*")):
        stamp = int(datetime.fromisoformat(f"{file.parent.name}T12:00Z").timestamp() * 1000)
        for line in file.read_bytes().splitlines():
            sent += 1
            producer.produce("events", line, partition=sent // 500 % PARTITIONS, timestamp=stamp)
            if sent % 50_000 == 0:
                producer.flush()
    producer.flush()
    return brokers, sent


class BackEndRace(Contest):
    def latency(self) -> None:
        shop = self.inputs.shop(LARGE_DAY, 3)
        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch, minio(Path(scratch, "minio")) as port:
            make_project = upload_shop(shop, port, Path(scratch))
            slow, quick = delaying_proxy(port, 0.02), delaying_proxy(port, 0)

            def run(proxy: int, *targets: str) -> float:
                project = make_project(proxy)
                return seconds(lambda: self.call(project, "run", *targets))

            self.compare("actions on S3, 20 ms added", lambda: run(slow, "actions"), lambda: run(quick, "actions"))
            self.compare("all on S3, 20 ms added", lambda: run(slow), lambda: run(quick))

    def stream(self) -> None:
        shop = self.inputs.shop(LARGE_DAY, 3)
        brokers, sent = filled_topic(shop)

        def processor_seconds(project: Path, *arguments: str) -> float:
            shutil.rmtree(project / "warehouse", ignore_errors=True)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            self.call(project, *arguments)
            return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

        with tempfile.TemporaryDirectory(dir=self.inputs.data) as scratch:
            project = Path(scratch)
            kafka = f'path = null, kafka {{ brokers = "{brokers}", topic = events }}'
            (project / "icebrew.conf").write_text(f"{(shop / 'icebrew.conf').read_text()}\nsources.app {{ {kafka} }}")
            self.compare(
                "processor time, stream against run",
                lambda: processor_seconds(project, "stream", "app", "--until-idle"),
                lambda: processor_seconds(shop, "run"),
            )
            count = [str(self.inputs.icebrew), "-C", scratch, "sql", "--format", "csv", "SELECT count(*) FROM raw.app"]
            if int(subprocess.run(count, check=True, capture_output=True).stdout.split()[-1]) != sent:
                raise SystemExit("the mock cluster dropped messages; give it more partitions")
