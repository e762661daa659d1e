"""Running rows against one contender."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .rows import CPU, SEND, Figures, Row
from .servers import (
    JAVA,
    OLD_JAVA,
    ROOT,
    Contender,
    Machine,
    Server,
    java_class_path,
    output_of,
)

WARM_UP_SECONDS = 0.5
JAVA_ROW_WARM_UP_SECONDS = 4
STOCK_WARM_UP_SECONDS = 15


def new_name() -> str:
    return f"bench_{time.time_ns()}"


def medians(contender: Contender, row: Row, reports: list[Figures]) -> Figures:
    for report in reports:
        print(
            f"{contender.name} {row.name}: {report['per_second']:,.0f}/s, "
            f"{report['cpu_us_per_message']:.3f} µs of CPU, p99 {report['p99_us']:,.0f} µs",
            file=sys.stderr,
        )
    return {key: statistics.median(each[key] for each in reports) for key in reports[0]}


@dataclass(frozen=True)
class Runner:
    machine: Machine
    directory: Path
    runs: int
    seconds: float
    java_warm_up: float

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="compare-", dir=self.directory) as path:
            yield Path(path)
        # Freeing this store must not disturb the next broker.
        os.sync()

    def cores(self, row: Row) -> tuple[str, str]:
        """Of the server, and of the generator."""
        if row.shares_cores:
            return self.machine.both_cores, self.machine.both_cores
        return self.machine.server_core, self.machine.generator_core

    @contextmanager
    def server(self, contender: Contender, row: Row) -> Iterator[Server]:
        machine, cores = self.machine, self.cores(row)[0]
        with self.scratch() as scratch:
            if row.is_for_nameserver:
                with machine.nameserver(scratch, contender, cores) as nameserver:
                    yield nameserver
                return
            with (
                machine.nameserver(scratch) as nameserver,
                machine.broker(
                    contender, nameserver, scratch / "broker", cores=cores
                ) as broker,
            ):
                yield broker

    def prepare(self, server: Server, row: Row) -> str:
        """Gives the topic, if all runs are to share one."""
        if not row.prepare:
            return ""
        topic = new_name()
        self.machine.bench(server, f"{row.prepare} --topic {topic} --fill")
        time.sleep(1)
        server.settle()
        return topic

    def run(self, server: Server, row: Row, topic: str, seconds: float) -> Figures:
        if row.is_cold:
            server.evict_log()
        read_before = server.bytes_read_from_disk()
        # A topic of its own, so that no timer of an earlier run fires into it.
        common = f"--topic {topic or new_name()} --group {new_name()}"
        arguments = (
            f"{common} --warm-up {WARM_UP_SECONDS} --seconds {seconds} {row.arguments}"
        )
        report = self.machine.bench(server, arguments, self.cores(row)[1])
        put_off = server.settle() * seconds / (seconds + WARM_UP_SECONDS)
        if row.arguments.startswith("send") and "--connections" not in row.arguments:
            # Java answers a send before it has indexed it, and can fall far behind.
            report[CPU] += put_off * 1e6 / report["messages"]
        from_disk = server.bytes_read_from_disk() - read_before
        if row.is_cold and from_disk < report["messages"] * 700:
            sys.exit("the backlog stayed in the page cache; run this row as root")
        return report | {"start_ms": server.start_ms}

    def run_stock(self, server: Server, row: Row) -> list[Figures]:
        """The client warms up once, and then makes all runs."""
        numbers = [server.pid, STOCK_WARM_UP_SECONDS, self.runs, self.seconds]
        lines = output_of(
            *["taskset", "-c", self.machine.generator_core, "java", "-Xms2g", "-Xmx2g"],
            *[f"-Duser.home={server.home}", "-cp", java_class_path(JAVA.java_version)],
            *[f"{ROOT}/compat-tests/load/StockLoad.java", row.arguments.split()[1]],
            *[server.nameserver, new_name(), *map(str, numbers)],
        )
        return [json.loads(line) for line in lines.splitlines() if line[:1] == "{"]

    def measure_anew(self, contender: Contender, row: Row) -> Figures:
        """Each run has a new store, so that none finds pages that an earlier one mapped."""
        reports: list[Figures] = []
        while len(reports) < self.runs:
            with self.server(contender, row) as server:
                if row.is_stock:
                    reports += self.run_stock(server, row)
                else:
                    topic = self.prepare(server, row)
                    reports.append(self.run(server, row, topic, self.seconds))
        return medians(contender, row, reports)

    def measure_warm(
        self, contender: Contender, server: Server, row: Row, warm_up: float
    ) -> Figures:
        """The JIT gets both cores, and then the server is pinned like ours."""
        server.pin(self.machine.both_cores)
        topic = self.prepare(server, row)
        warm_at = time.monotonic() + warm_up
        while time.monotonic() < warm_at - 1 and not row.is_stock:
            self.run(server, row, topic, warm_at - time.monotonic())
        server.pin(self.cores(row)[0])
        if row.is_stock:
            return medians(contender, row, self.run_stock(server, row))
        reports = [self.run(server, row, topic, self.seconds) for _ in range(self.runs)]
        return medians(contender, row, reports)

    def measure(
        self, contender: Contender, rows: list[Row]
    ) -> Iterator[tuple[str, Figures]]:
        if contender.syncs:
            rows = [row for row in rows if not row.is_for_nameserver]
        if contender == OLD_JAVA or (contender.is_floor and contender.syncs):
            rows = [row for row in rows if row == SEND]
        if contender.is_floor:
            floored = [row for row in rows if row.floor is not None]
            rows = [
                replace(row, arguments=row.floor or row.arguments) for row in floored
            ]
        if not contender.java_version:
            yield from ((row.name, self.measure_anew(contender, row)) for row in rows)
            return
        for process in dict.fromkeys(row.java_process for row in rows):
            own = [row for row in rows if row.java_process == process]
            with self.server(contender, own[0]) as server:
                warm_up = self.java_warm_up
                if not own[0].is_for_nameserver:
                    self.machine.await_routes(server)
                for row in own:
                    yield row.name, self.measure_warm(contender, server, row, warm_up)
                    warm_up = JAVA_ROW_WARM_UP_SECONDS
                    # The next row has the page cache to itself, as it has with our broker.
                    server.evict_log()
