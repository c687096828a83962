"""Runs a command with the test servers up on loopback, and their addresses in its environment."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import boto3

HERE = Path(__file__).parent
_taken: set[int] = set()


def free_port() -> int:
    """Below the ports that the system hands to clients, which could take one before its server starts."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with socket.socket() as probe:
            if port not in _taken and probe.connect_ex(("127.0.0.1", port)) != 0:
                _taken.add(port)
                return port


class Servers:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.started: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: list[str], user: str | None = None, **variables: str) -> None:
        log = self.stack.enter_context((self.folder / f"{name}.log").open("w"))
        server = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=self.folder, user=user, env=os.environ | variables
        )
        self.started[name] = server
        self.stack.callback(server.wait)
        # PostgreSQL frees its shared memory only if it is asked to quit.
        self.stack.callback(server.send_signal, 3 if name == "postgres" else 9)

    def wait(self, name: str, port: int) -> None:
        deadline = time.monotonic() + 180
        while self.started[name].poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.2)
        sys.exit(f"{name} did not start:\n{(self.folder / f'{name}.log').read_text()[-3000:]}")

    def minio(self) -> None:
        port, keys = free_port(), {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            keys,
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        self.start(
            "minio",
            ["minio", "server", "minio", "--address", f"127.0.0.1:{port}"],
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_ROOT_USER=keys["AWS_ACCESS_KEY_ID"],
            MINIO_ROOT_PASSWORD=keys["AWS_SECRET_ACCESS_KEY"],
        )
        self.wait("minio", port)
        boto3.client("s3").create_bucket(Bucket="lake")

    def postgres(self) -> None:
        port, data, password = free_port(), self.folder / "postgres", secrets.token_hex(16)
        programs, user = max(Path("/usr/lib/postgresql").glob("*/bin")), "postgres" if os.geteuid() == 0 else None
        data.mkdir(mode=0o700)
        (self.folder / "password").write_text(password)
        for name in ("tls.key", "tls.crt"):
            shutil.copy(self.folder / name, self.folder / f"postgres-{name}")
        for path in [data, self.folder / "postgres-tls.key"] if user else []:
            shutil.chown(path, "postgres")
        initdb = [str(programs / "initdb"), str(data), "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-N"]
        subprocess.run(initdb, cwd=self.folder, user=user, check=True, stdout=subprocess.DEVNULL)
        tls = ["--ssl=on", "--ssl-cert-file=../postgres-tls.crt", "--ssl-key-file=../postgres-tls.key"]
        address = ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self.start("postgres", [str(programs / "postgres"), "-D", str(data), *address, *tls], user)
        self.wait("postgres", port)
        os.environ["TEST_POSTGRES"] = f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"

    def certificates(self) -> None:
        """An authority, and a certificate of its for 127.0.0.1."""
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        for name, more in {"ca": [], "tls": ["-CA", "ca.crt", "-CAkey", "ca.key", *leaf]}.items():
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            subprocess.run([*new, *files, *more], cwd=self.folder, check=True, capture_output=True)
        os.environ["TEST_CERTIFICATES"] = str(self.folder)

    def sshd(self) -> None:
        port, at = free_port(), self.folder
        for name in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", at / name], check=True)
        (at / "known_hosts").write_text(f"[127.0.0.1]:{port} {(at / 'host_key.pub').read_text()}")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        settings = [
            f"ListenAddress=127.0.0.1:{port}",
            f"HostKey={at}/host_key",
            f"AuthorizedKeysFile={at}/user_key.pub",
        ]
        settings += ["AuthenticationMethods=publickey", "StrictModes=no", "PidFile=none"]
        self.start("sshd", ["/usr/sbin/sshd", "-De", "-f/dev/null", *(f"-o{setting}" for setting in settings)])
        self.wait("sshd", port)
        os.environ["TEST_SSH"] = f"ssh://{getpass.getuser()}@127.0.0.1:{port}"

    def seaweedfs(self) -> None:
        ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        catalog = free_port()
        flags = [f"-{name}.port={port}" for name, port in ports.items()] + [f"-s3.port.iceberg={catalog}"]
        flags += [f"-{name}.port.grpc={(grpc := free_port())}" for name in reversed(ports)]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
        (self.folder / "seaweedfs").mkdir()
        self.start("seaweedfs", ["weed", "server", "-dir=seaweedfs", "-volume.max=100", "-s3", *flags])
        self.wait("seaweedfs", catalog)
        shell = ["weed", "shell", f"-master=127.0.0.1:{ports['master']}.{grpc}"]
        bucket = b"s3tables.bucket -create -name warehouse -account 000000000000"
        subprocess.run(shell, input=bucket, cwd=self.folder, check=True, capture_output=True, timeout=120)
        os.environ["TEST_SEAWEEDFS_REST"] = f"http://127.0.0.1:{catalog}"
        os.environ["TEST_SEAWEEDFS_S3"] = f"http://127.0.0.1:{ports['s3']}"

    def rest_catalog(self) -> None:
        port = free_port()
        self.start("rest", [sys.executable, str(HERE / "rest_catalog.py"), str(port)])
        self.wait("rest", port)
        os.environ["TEST_REST"] = f"http://127.0.0.1:{port}"

    def hive(self) -> None:
        port, pyspark = free_port(), find_spec("pyspark")
        assert pyspark and pyspark.origin
        settings = {
            "hive.metastore.warehouse.dir": f"file://{self.folder}/hive",
            "hive.metastore.schema.verification": "false",
            "datanucleus.connectionPoolingType": "DBCP",
            "datanucleus.schema.autoCreateAll": "true",
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        }
        flags = ["-XX:TieredStopAtLevel=1", *(f"-D{key}={value}" for key, value in settings.items())]
        jars = str(Path(pyspark.origin).parent / "jars" / "*")
        self.start("hive", ["java", *flags, "-cp", jars, str(HERE / "Metastore.java"), str(port)])
        self.wait("hive", port)
        os.environ["TEST_HIVE"] = f"thrift://127.0.0.1:{port}"


@contextmanager
def servers() -> Iterator[Servers]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.chmod(folder, 0o755)
        yield Servers(Path(folder), stack)


if __name__ == "__main__":
    with servers() as each:
        each.certificates()
        for start in (each.minio, each.postgres, each.sshd, each.seaweedfs, each.rest_catalog, each.hive):
            start()
        sys.exit(subprocess.run(sys.argv[1:]).returncode)
