"""Runs real MongoDB, MySQL, Redis and S3 servers on free loopback ports.

`python -m tests.support.services` starts the first three for you to try, and prints their URLs.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock

HOME = Path(__file__).resolve().parents[2] / ".services"
_START_SECS = 120


class NotInstalled(Exception):
    """The server is not on PATH, and can't be installed."""


class Service:
    program: ClassVar[str]
    package: ClassVar[str]

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        """The data survives a kill of the server, and if it is `durable` one of the machine."""
        self.durable = durable
        self.path = _find(self.program, self.package)
        self.folder = folder
        self.port = free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def url(self, database: str = "crawlproj") -> str:
        raise NotImplementedError

    def command(self) -> list[str]:
        raise NotImplementedError

    def start(self) -> None:
        """Start, or start again on the same port and data."""
        if self._process:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + _START_SECS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as line:
                if self.is_ready(line):
                    return
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{self.program} did not start:\n{log.read_text()[-2000:]}")

    def is_ready(self, line: socket.socket) -> bool:
        return True

    def stop(self, *, kill: bool = False) -> None:
        if process := self._process:
            self.thaw()
            (process.kill if kill else process.terminate)()
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self._process = None

    def freeze(self) -> None:
        assert self._process
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        if self._process and hasattr(signal, "SIGCONT"):
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


class Mongo(Service):
    program, package = "mongod", "mongodb"

    def url(self, database: str = "crawlproj") -> str:
        return f"mongodb://127.0.0.1:{self.port}/{database}"

    def command(self) -> list[str]:
        return [
            self.path,
            f"--dbpath={self.folder}",
            f"--port={self.port}",
            "--bind_ip=127.0.0.1",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.5",
            "--setParameter=ttlMonitorSleepSecs=1",
            "--setParameter=diagnosticDataCollectionEnabled=false",
            # Answers would otherwise stop for 15 s before each shutdown.
            "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0",
        ]


class Mysql(Service):
    program, package = "mysqld", "mysql-server"

    def url(self, database: str = "crawlproj") -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def command(self) -> list[str]:
        data = self.folder / "data"
        options = ["--no-defaults", f"--datadir={data}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.append("--user=root")
        if not self.durable:
            options += ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=2"]
            options += ["--innodb-doublewrite=OFF", "--loose-innodb-redo-log-capacity=32M"]
            options.append("--loose-innodb-log-writer-threads=OFF")  # They spin as they wait.
        is_mariadb = b"MariaDB" in subprocess.check_output([self.path, "--version"])
        if not data.exists():
            base = Path(self.path).resolve().parent.parent
            mariadb = [f"{base}/bin/mariadb-install-db", *options, f"--basedir={base}"]
            setup = (
                [*mariadb, "--auth-root-authentication-method=normal"]
                if is_mariadb
                else [self.path, *options, "--initialize-insecure"]
            )
            subprocess.run(setup, check=True, capture_output=True)
        # A relative socket, since the folder's path may be too long for one.
        options += [f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=mysql.sock"]
        options += ["--skip-log-bin", "--performance-schema=OFF", "--loose-mysqlx=OFF"]
        return [self.path, *options]

    def is_ready(self, line: socket.socket) -> bool:
        line.settimeout(_START_SECS)
        return bool(line.recv(1))


class Redis(Service):
    program, package = "redis-server", "redis-server"

    def url(self, database: str = "0") -> str:
        return f"redis://127.0.0.1:{self.port}/{database}"

    def command(self) -> list[str]:
        options = {"port": self.port, "bind": "127.0.0.1", "dir": self.folder, "appendonly": "yes"}
        return [
            self.path,
            *(w for name, value in options.items() for w in (f"--{name}", str(value))),
        ]

    def is_ready(self, line: socket.socket) -> bool:
        line.sendall(b"PING\r\n")
        return line.recv(100).startswith(b"+PONG")


class S3(Service):
    """SeaweedFS. Its keys are dummies."""

    program, package = "weed", "seaweedfs"
    KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        super().__init__(folder, durable=durable)
        parts = (
            f"{part}.port{end}" for part in ("master", "volume", "filer") for end in ("", ".grpc")
        )
        self._ports = {name: free_port() for name in (*parts, "s3.port.grpc")}

    def url(self, database: str = "crawlproj") -> str:
        return f"s3://state/{database}"

    def environment(self) -> dict[str, str]:
        return self.KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}"}

    def command(self) -> list[str]:
        key, secret = self.KEYS.values()
        user = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}]}
        (config := self.folder / "s3.json").write_text(
            json.dumps({"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]})
        )
        options = self._ports | {"s3.port": self.port, "s3.config": config, "s3.port.iceberg": 0}
        options |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        options |= {"dir": self.folder, "master.volumeSizeLimitMB": 1000, "volume.max": 30}
        options |= {"volume.minFreeSpace": "1MiB", "volume.preStopSeconds": 0}
        return [self.path, "server", "-s3", *(f"-{name}={v}" for name, v in options.items())]

    def is_ready(self, line: socket.socket) -> bool:
        """An administrator's first write creates the bucket."""
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        options = {name.lower(): value for name, value in self.environment().items()}
        store = S3Store("state", config=options, client_options={"allow_http": True})
        with suppress(BaseError):
            return bool(store.put("ready", b"yes"))
        return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _find(program: str, package: str) -> str:
    if found := shutil.which(program):
        return found
    prefix = HOME / package
    HOME.mkdir(exist_ok=True)
    with FileLock(HOME / "install.lock"):
        if not (prefix / "bin" / program).exists():
            advice = f"Put {program} on PATH, or install micromamba, which then fetches it."
            if not (micromamba := shutil.which("micromamba")):
                raise NotInstalled(f"{program} is missing. {advice}")
            print(f"Installing {package} into {prefix}", file=sys.stderr)
            channel = ["--override-channels", "--channel", "conda-forge"]
            command = [micromamba, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
            result = subprocess.run([*command, package], capture_output=True, text=True)
            if result.returncode:
                raise NotInstalled(f"micromamba can't install {package}: {result.stderr[-500:]}")
    return str(prefix / "bin" / program)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        try:
            mongo, mysql, redis = (
                running.enter_context(kind(HOME / "data" / kind.program))
                for kind in (Mongo, Mysql, Redis)
            )
        except (NotInstalled, RuntimeError) as error:
            sys.exit(f"Error: {error}")
        print(f"The servers run until Ctrl-C, with their data in {HOME / 'data'}.")
        print("In another terminal, set the ones that you want:\n")
        for name, service in (
            ("HTTPCACHE", mongo),
            ("HTTPCACHE", mysql),
            ("MONGO", mongo),
            ("MYSQL", mysql),
            ("REDIS", redis),
        ):
            print(f"export CRAWLPROJ_{name}_URL={service.url()}", flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()
