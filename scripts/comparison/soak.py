"""A long mixed run of our broker, in which log files roll and expire."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .servers import OURS_SYNC
from .tables import number, table
from .workloads import Runner

SETTINGS = {
    "mappedFileSizeCommitLog": str(256 << 20),
    "fileReservedTime": "1",
    "deleteWhen": ";".join(f"{hour:02}" for hour in range(24)),
}
KEPT_SECONDS = 90
PACED = "--connections 1 --in-flight 256 --warm-up 1 --seconds 54 --rate"
# The first gives the latency.
LOADS = [
    f"deliver --topic Live --keys --groups 2 {PACED} 10000",
    f"timer --topic Timers {PACED} 500",
    f"timer --topic Levels --level 1 --delay 1 {PACED} 500",
    f"transaction --topic Halves {PACED} 500",
    "pop --topic Popped --messages 20000 --rate 1000",
    "sql --topic Filtered --messages 20000 --rate 1000",
    "lookup --topic Keys --messages 20000 --rate 1000 --in-flight 1 --seconds 0.1",
]
# They outlive every file, so they are stored again and again.
PARKED = "send --topic Parked --delay 86400 --size 16 --messages 100000 --fill"


def soak(runner: Runner, minutes: int) -> str:
    machine, lines = runner.machine, []
    with (
        runner.scratch() as scratch,
        machine.nameserver(scratch) as nameserver,
        machine.broker(OURS_SYNC, nameserver, scratch / "broker", SETTINGS) as broker,
        ThreadPoolExecutor(len(LOADS)) as pool,
    ):
        machine.bench(broker, PARKED)
        began, log = time.monotonic(), broker.home / "store/commitlog"
        for minute in range(1, minutes + 1):
            live, *_ = pool.map(lambda load: machine.bench(broker, load), LOADS)
            # Retention counts in hours, so files are aged by their times.
            for path in log.iterdir():
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                        os.utime(path, (0, 0))
            # The last timers fire meanwhile.
            time.sleep(max(2.5, began + 60 * minute - time.monotonic()))
            descriptors = len(os.listdir(f"/proc/{broker.pid}/fd"))
            expired = min(int(path.name) for path in log.iterdir()) / (1 << 30)
            figures = [live["memory_mib"], live["p99_us"] / 1000, expired]
            lines.append([str(minute), str(descriptors), *map(number, figures)])
            print(*lines[-1], file=sys.stderr)
    return table(["Minute", "Descriptors", "MiB", "p99, ms", "GiB expired"], lines)
