"""The workloads, as arguments of `boostermq bench`."""

from dataclasses import dataclass
from itertools import pairwise

Figures = dict[str, float]
CPU = "cpu_us_per_message"
# Enough for both brokers to have made every queue's files.
OPEN_QUEUES = "--connections 1 --in-flight 16 --size 32768 --messages 20000"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    arguments: str
    # Fills the topic first.
    prepare: str = ""
    # What the floor runs: the same, a workload that does less, or nothing.
    floor: str | None = ""
    is_cold: bool = False
    shares_cores: bool = False

    @property
    def is_stock(self) -> bool:
        return self.arguments.startswith("stock")

    @property
    def is_for_nameserver(self) -> bool:
        return self.arguments.startswith(("route", "register"))

    @property
    def java_process(self) -> str:
        """Rows with the same one share a JVM."""
        if self.is_for_nameserver:
            return "nameserver"
        # After a transaction a thread of Java's spins, and thousands of queues slow it for good.
        is_apart = self.arguments == "transaction" or "--queues" in self.arguments
        return self.name if is_apart else "broker"

    @property
    def pace(self) -> int:
        """Deliveries a second, or 0 for as many as can be."""
        flags = dict(pairwise(self.arguments.split()))
        rate = 0 if self.is_cold else int(flags.get("--rate", 0))
        return rate * int(flags.get("--groups", 1))


def backlog(
    name: str, title: str, arguments: str, floor: str | None = None, more: str = ""
) -> Row:
    return Row(name, title, f"{arguments} --stored {more}", arguments, floor)


def queues(count: int) -> Row:
    send = f"send --queues {count}"
    return Row(f"queues-{count}", f"{count:,} queues", send, f"{send} {OPEN_QUEUES}")


def connections(count: int) -> Row:
    return Row(
        f"connections-{count}",
        f"{count:,} connections of 1 in flight",
        f"send --connections {count} --in-flight 1",
    )


def pulled(count: int) -> Row:
    title = f"Pull {count:,} messages, 32 at a time"
    return backlog(f"pull-{count}", title, f"pull --messages {count}", "")


def pending(count: int) -> Row:
    return Row(
        f"pending-{count}",
        f"A burst of timers while {count:,} wait",
        "timer --messages 200000",
        f"send --delay 3600 --size 16 --messages {count}",
    )


SEND = Row("send", "Send 1 KiB on 4 connections of 64 in flight", "send")
PACED = "--connections 1 --in-flight 256 --rate"
ROWS = [
    SEND,
    Row("small", "16 B", "send --size 16"),
    Row("large", "64 KiB", "send --size 65536 --in-flight 16"),
    Row("huge", "4 MiB", "send --size 4194304 --in-flight 2"),
    Row("batch-small", "16 B, in batches of 64", "send --size 16 --batch 64"),
    Row("batch", "1 KiB, in batches of 64", "send --batch 64 --in-flight 16"),
    Row("binary", "Binary headers", "send --binary", floor="send"),
    Row("keys", "With keys", "send --keys"),
    Row("shared", "Broker and generator on both cores", "send", shares_cores=True),
    Row("lone", "1 connection of 1 in flight", "send --connections 1 --in-flight 1"),
    connections(256),
    connections(10_000),
    pulled(200_000),
    backlog("groups", "Pull by 100 groups", "pull --messages 8000", "", "--groups 100"),
    Row("deliver", "Deliver 5,000/s to held pulls", f"deliver {PACED} 5000"),
    Row("fan-out", "Deliver 200/s to 100 groups", f"deliver {PACED} 200 --groups 100"),
    Row(
        "cold",
        "Deliver 5,000/s beside a backlog on disk",
        f"pull --stored {PACED} 5000",
        "send --messages 300000",
        is_cold=True,
    ),
    backlog("tag", "A tag that 1 in 1,000 has", "tag --messages 200000"),
    backlog("sql", "The same by SQL92", "sql --messages 200000"),
    Row(
        "delay",
        "A burst of delay levels",
        "timer --level 1 --delay 1 --messages 50000",
        floor=None,
    ),
    Row("timer-burst", "A burst of timers", "timer --messages 50000", floor=None),
    Row(
        "timer", "Timers, 5,000/s", f"timer {PACED} 5000", floor=f"deliver {PACED} 5000"
    ),
    Row("transaction", "Committed transactions", "transaction", floor=None),
    backlog("pop", "Pop and ack", "pop --messages 100000"),
    backlog("lookup", "Look up by key", "lookup --messages 100000 --in-flight 4"),
    Row("stock-send", "Stock producer", "stock send"),
    Row(
        "stock-deliver", "Stock producer and push consumer", "stock deliver", floor=None
    ),
    Row("route", "Routes of 10,000 topics on 10 brokers", "route", floor=None),
    Row("register", "Their registrations, unchanged", "register", floor=None),
    Row("reregister", "The same, each changed", "register --changing", floor=None),
    queues(10_000),
    Row(
        "held",
        "Deliver 500/s to 100,000 held pulls",
        f"deliver {PACED} 500 --queues 10000 --groups 10 --warm-up 4",
        f"send --queues 10000 {OPEN_QUEUES}",
    ),
]
SCALING = [
    (queues(1000), queues(10_000)),
    (connections(1000), connections(10_000)),
    (pulled(200_000), pulled(2_000_000)),
    (pending(300_000), pending(3_000_000)),
]
