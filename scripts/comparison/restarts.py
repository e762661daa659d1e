"""Starts on a large store, each after a stop under load."""

import signal
import statistics
import sys

from .servers import JAVA, OURS, Contender
from .tables import less, table
from .workloads import Runner

LOG_BYTES = 11 << 30
WIDE = "send --topic Wide --queues 10000 --warm-up 0"


def compare_restarts(runner: Runner) -> str:
    machine, starts = runner.machine, {}
    with runner.scratch() as scratch, machine.nameserver(scratch) as nameserver:
        home = scratch / "broker"

        def run(contender: Contender, ending: signal.Signals, seconds: int) -> float:
            # Java starts on both cores, so we do too.
            with machine.broker(
                contender, nameserver, home, None, ending, machine.both_cores
            ) as broker:
                machine.await_routes(broker)
                machine.bench(broker, f"{WIDE} --seconds {seconds}")
            print(f"{contender.name}: {broker.start_ms:.0f} ms", file=sys.stderr)
            return broker.start_ms

        while (
            sum(at.stat().st_size for at in home.glob("store/commitlog/*")) <= LOG_BYTES
        ):
            run(OURS, signal.SIGTERM, 4)
        endings = [signal.SIGTERM, signal.SIGKILL] * runner.runs + [signal.SIGTERM]
        for contender in (OURS, JAVA):
            starts[contender] = [run(contender, ending, 2) for ending in endings]
    lines = []
    for title, first in (("a clean stop", 1), ("kill -9", 2)):
        java, ours = (
            statistics.median(starts[each][first::2]) for each in (JAVA, OURS)
        )
        lines.append(
            [
                f"Start after {title}",
                f"{java:,.0f} ms",
                f"{ours:,.0f} ms, {less(java, ours)}",
            ]
        )
    return table(["Workload", JAVA.title, OURS.title], lines)
