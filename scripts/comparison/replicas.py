"""A master with a slave. Both share two cores with the generator."""

import bisect
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .rows import Row
from .servers import BOOT_LIMIT_SECONDS, JAVA, OURS, OURS_SYNC, Contender
from .tables import number, table
from .workloads import Runner

PAIRED = Row("paired", "Sends with one synchronous slave", "send", shares_cores=True)
MASTER = {"brokerRole": "SYNC_MASTER", "inSyncReplicas": "2"}
SLAVE = {"brokerRole": "SLAVE", "brokerId": "1"}
# Most of one log file, since a new slave begins with the last.
BACKLOG_MESSAGES = 750_000
PAGE_BYTES = 4096


def page_of(home: Path, index: int) -> bytes:
    """Of a broker's first commit log file."""
    with (
        suppress(FileNotFoundError),
        (home / f"store/commitlog/{0:020}").open("rb") as log,
    ):
        return os.pread(log.fileno(), PAGE_BYTES, index * PAGE_BYTES)
    return b""


def pages_of(home: Path) -> int:
    pages = range(1 << 18)
    return bisect.bisect(pages, False, key=lambda at: not any(page_of(home, at)))


def time_of_copy(master: Path, slave: Path, index: int) -> float:
    deadline, page = time.monotonic() + BOOT_LIMIT_SECONDS, page_of(master, index)
    while page_of(slave, index) != page:
        if time.monotonic() > deadline:
            sys.exit("the slave did not catch up")
        time.sleep(0.005)
    return time.monotonic()


def measure_pair(runner: Runner, contender: Contender) -> tuple[float, float]:
    """Sends a second, and MiB a second that a new slave copies."""
    machine, cores = runner.machine, runner.machine.both_cores
    with runner.scratch() as scratch, machine.nameserver(scratch) as nameserver:
        master, slave = scratch / "master", scratch / "slave"
        # A synchronous master takes no backlog without its slave.
        with machine.broker(
            contender, nameserver, master, None, signal.SIGTERM
        ) as alone:
            machine.await_routes(alone)
            machine.bench(alone, f"send --messages {BACKLOG_MESSAGES} --fill")
        os.sync()
        pages = pages_of(master)
        with (
            machine.broker(
                contender, nameserver, master, MASTER, cores=cores
            ) as broker,
            machine.broker(contender, nameserver, slave, SLAVE, cores=cores),
        ):
            # From when the copy is seen under way, so that no start-up counts.
            first = pages_of(slave)
            began = time_of_copy(master, slave, first)
            seconds = time_of_copy(master, slave, pages - 2) - began
            machine.await_routes(broker)
            warm_up = runner.java_warm_up if contender.java_version else 0
            sends = runner.measure_warm(contender, broker, PAIRED, warm_up)
    return sends["per_second"], (pages - first) * PAGE_BYTES / (1 << 20) / seconds


def compare_replicas(runner: Runner) -> str:
    contenders = [JAVA, OURS, OURS_SYNC]
    results = [measure_pair(runner, contender) for contender in contenders]
    titles = [(PAIRED.title, "/s"), ("A new slave catches up", " MiB/s")]
    lines = [
        [title, f"{number(java)}{unit}"]
        + [f"{number(each)}{unit}, {each / java:.1f}x" for each in ours]
        for (title, unit), (java, *ours) in zip(titles, zip(*results))
    ]
    return table(["Workload", *(each.title for each in contenders)], lines)
