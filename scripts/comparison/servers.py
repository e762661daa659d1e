"""Starting the servers that are compared, and keeping them to their cores."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
BOOT_LIMIT_SECONDS = 300
SETTLE_LIMIT_SECONDS = 30
LOCAL = {"bindAddress": "127.0.0.1"}
# Python has no wrapper for the second, and some builds have none for the first.
PIDFD_OPEN, PROCESS_MADVISE = 434, 440
MADV_PAGEOUT = 21

# The collector flags of the scripts that RocketMQ ships.
JAVA_FLAGS = [
    "-Xms4g",
    "-Xmx4g",
    "-XX:+UseG1GC",
    "-XX:G1HeapRegionSize=16m",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:SoftRefLRUPolicyMSPerMB=0",
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ["java.nio", "sun.nio.ch", "jdk.internal.ref", "java.lang"]
    ),
]
# So that Java neither sheds load nor deletes files during the run.
JAVA_SETTINGS = {
    "waitTimeMillsInSendQueue": "30000",
    "waitTimeMillsInPullQueue": "30000",
    "waitTimeMillsInAckQueue": "30000",
    "osPageCacheBusyTimeOutMills": "30000",
    "waitTimeMillsInTransactionQueue": "30000",
    "syncFlushTimeout": "30000",
    "sendThreadPoolQueueCapacity": "100000",
    "putThreadPoolQueueCapacity": "100000",
    "pullThreadPoolQueueCapacity": "400000",
    "diskMaxUsedSpaceRatio": "95",
    "enablePropertyFilter": "true",
}


@dataclass(frozen=True)
class Extra:
    """Something that both brokers have turned on."""

    settings: dict[str, str]
    flags: list[str]


AUTH = "org.apache.rocketmq.auth"
SECRET = "bench-secret"
METRICS_PORT = 19_557
EXTRAS = {
    "nothing": Extra({}, []),
    "acl": Extra(
        {
            "authenticationEnabled": "true",
            "authorizationEnabled": "true",
            "authenticationMetadataProvider": f"{AUTH}.authentication.provider.LocalAuthenticationMetadataProvider",
            "authorizationMetadataProvider": f"{AUTH}.authorization.provider.LocalAuthorizationMetadataProvider",
            "initAuthenticationUser": json.dumps(
                {"username": "bench", "password": SECRET}
            ),
        },
        ["--access-key", "bench"],
    ),
    "tls": Extra({}, ["--tls"]),
    "metrics": Extra(
        {"metricsExporterType": "PROM", "metricsPromExporterPort": str(METRICS_PORT)},
        [],
    ),
}


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    java_version: str = ""

    @property
    def syncs(self) -> bool:
        return self.name.endswith("-sync")

    @property
    def is_floor(self) -> bool:
        return self.name.startswith("floor")


JAVA = Contender("java", "Java 5.5.1", "5.5.1")
JAVA_SYNC = Contender("java-sync", "Java 5.5.1, synced", "5.5.1")
OLD_JAVA = Contender("java-4", "Java 4.9.7", "4.9.7")
OURS = Contender("ours", "BoosterMQ")
OURS_SYNC = Contender("ours-sync", "BoosterMQ, synced")
FLOOR = Contender("floor", "Floor")
FLOOR_SYNC = Contender("floor-sync", "Floor, synced")
CONTENDERS = [JAVA, JAVA_SYNC, OLD_JAVA, OURS, OURS_SYNC, FLOOR, FLOOR_SYNC]


@dataclass(frozen=True)
class Server:
    pid: int
    start_ms: float
    home: Path
    # Where the generator asks for routes.
    nameserver: str

    def pin(self, cores: str) -> None:
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), map(int, cores.split(",")))

    def cpu_seconds(self) -> float:
        """From the clock that Linux numbers after the process."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def settle(self) -> float:
        """Waits while the server is busy with what it has put off, and gives the CPU for that."""
        spent, deadline = 0.0, time.monotonic() + SETTLE_LIMIT_SECONDS
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(0.1)
            if (step := self.cpu_seconds() - before) < 0.05:
                break
            spent += step
        return spent

    def bytes_read_from_disk(self) -> int:
        counters = Path(f"/proc/{self.pid}/io").read_text().split()
        return int(counters[counters.index("read_bytes:") + 1])

    def evict_log(self) -> None:
        """Takes the commit log out of the page cache. Its mapped pages need root."""
        os.sync()
        libc = ctypes.CDLL(None)
        process = libc.syscall(PIDFD_OPEN, self.pid, 0)
        for line in Path(f"/proc/{self.pid}/maps").read_text().splitlines():
            if "/commitlog/" in line:
                start, end = (int(at, 16) for at in line.split()[0].split("-"))
                for at in range(start, end, 1 << 30):
                    span = (ctypes.c_size_t * 2)(at, min(end - at, 1 << 30))
                    libc.syscall(PROCESS_MADVISE, process, span, 1, MADV_PAGEOUT, 0)
        os.close(process)
        for path in self.home.glob("store/commitlog/*"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def output_of(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def java_class_path(version: str) -> str:
    return f"{output_of(ROOT / 'scripts/java-servers', version)}/*"


@cache
def floor_binary() -> str:
    crate = ROOT / "scripts/floor"
    build = ["cargo", "build", "--quiet", "--release", "--locked"]
    subprocess.run([*build, "--target-dir", "target"], cwd=crate, check=True)
    return str(crate / "target/release/floor")


def free_port() -> int:
    """A port that is free together with its neighbours, which a broker uses too."""
    for port in range(20_000 + os.getpid() % 1000 * 10, 32_000, 10):
        try:
            for neighbour in range(port - 2, port + 2):
                socket.create_server(("127.0.0.1", neighbour)).close()
        except OSError:
            continue
        return port
    sys.exit("no free port")


@contextmanager
def running(
    command: list[str], home: Path, nameserver: str, ending: signal.Signals
) -> Iterator[Server]:
    log = home / "server.log"
    with log.open("w") as output:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while "boot success" not in log.read_text():
            waited = time.monotonic() - started
            if process.poll() is not None or waited > BOOT_LIMIT_SECONDS:
                sys.exit(f"a server did not start:\n{log.read_text()}")
            time.sleep(max(0.0005, waited / 100))
        yield Server(process.pid, (time.monotonic() - started) * 1000, home, nameserver)
    finally:
        process.send_signal(ending)
        process.wait()


@dataclass(frozen=True)
class Machine:
    binary: str
    extra: Extra
    server_core: str
    generator_core: str

    @property
    def both_cores(self) -> str:
        return f"{self.server_core},{self.generator_core}"

    def command(
        self,
        contender: Contender,
        kind: str,
        home: Path,
        settings: dict[str, str],
        cores: str,
    ) -> list[str]:
        home.mkdir(exist_ok=True)
        conf = home / "server.conf"
        conf.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        if not contender.java_version:
            return ["taskset", "-c", cores, self.binary, kind, "-c", str(conf)]
        # 4.9 does not start without it.
        (home / "conf").mkdir(exist_ok=True)
        (home / f"conf/logback_{kind}.xml").write_text("<configuration/>")
        # Java sizes its pools by the cores that it starts on, and is pinned once it is warm.
        return [
            *["taskset", "-c", self.both_cores, "java", *JAVA_FLAGS],
            *[f"-Drocketmq.home.dir={home}", f"-Duser.home={home}"],
            *["-cp", java_class_path(contender.java_version)],
            *[f"org.apache.rocketmq.{kind}.{kind.title()}Startup", "-c", str(conf)],
        ]

    @contextmanager
    def nameserver(
        self, scratch: Path, contender: Contender = OURS, cores: str = ""
    ) -> Iterator[Server]:
        port, home = free_port(), scratch / "namesrv"
        settings = LOCAL | {"listenPort": str(port), "kvConfigPath": f"{home}/kv.json"}
        cores = cores or self.generator_core
        command = self.command(contender, "namesrv", home, settings, cores)
        with running(command, home, f"127.0.0.1:{port}", signal.SIGKILL) as server:
            yield server

    @contextmanager
    def broker(
        self,
        contender: Contender,
        nameserver: Server,
        home: Path,
        more: dict[str, str] | None = None,
        ending: signal.Signals = signal.SIGKILL,
        cores: str = "",
    ) -> Iterator[Server]:
        port, address = free_port(), nameserver.nameserver
        settings = LOCAL | {
            "namesrvAddr": address,
            "brokerName": "broker-a",
            "brokerIP1": "127.0.0.1",
            "brokerIP2": "127.0.0.1",
            "listenPort": str(port),
            "storePathRootDir": f"{home}/store",
            "flushDiskType": "SYNC_FLUSH" if contender.syncs else "ASYNC_FLUSH",
        }
        settings |= self.extra.settings | (more or {})
        if contender.java_version:
            settings |= JAVA_SETTINGS | {"haListenPort": str(port + 1)}
        cores = cores or self.server_core
        command = self.command(contender, "broker", home, settings, cores)
        if contender.is_floor:
            (home / "store/commitlog").mkdir(parents=True)
            command = ["taskset", "-c", cores, floor_binary(), str(port)]
            command += [f"{home}/store/commitlog/floor", *["sync"] * contender.syncs]
            address = f"127.0.0.1:{port}"
        with running(command, home, address, ending) as server:
            yield server

    def await_routes(self, server: Server) -> None:
        """Java can report its boot some seconds before it first registers."""
        probe = [self.binary, "send", "BenchmarkTest", "probe", "-n", server.nameserver]
        probe += self.extra.flags
        deadline = time.monotonic() + BOOT_LIMIT_SECONDS
        while subprocess.run(probe, capture_output=True, check=False).returncode:
            if time.monotonic() > deadline:
                sys.exit("the broker did not register")
            time.sleep(0.2)

    def bench(
        self, server: Server, arguments: str, cores: str = ""
    ) -> dict[str, float]:
        """Of a flag that is given twice, the last counts."""
        report = json.loads(
            output_of(
                *["taskset", "-c", cores or self.generator_core, self.binary, "bench"],
                *["-n", server.nameserver, "--pid", str(server.pid), "--json"],
                *[*self.extra.flags, *arguments.split()],
            )
        )
        if report["errors"]:
            sys.exit(f"{arguments}: {report['errors']} errors: {report['first_error']}")
        return {key: value for key, value in report.items() if value is not None}
