"""Times commands beside their mqadmin twins, and pages with 10,000 topics and 1,000 groups.

Run it on an otherwise idle machine, with a release build in BOOSTERMQ_BINARY. Its argument is the
cluster: `ours`, or a Java 5 release.
"""

import itertools
import json
import queue
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from browser import Browser
from deployment import Deployment, java_jars, wait_until

RUNS, MAX_FAILURES = 5, 3
TOPICS, GROUPS, QUEUES = 10_000, 1_000, 4
UPDATE_OFFSET, CREATE_TOPICS, HEARTBEAT, CREATE_GROUPS, SEND = 15, 18, 34, 225, 310
REPLY, ONE_WAY = 1, 2


class Connection:
    """Makes what no command does. As a consumer, it says that it holds no queue."""

    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)))
        self._replies: queue.Queue[dict[str, Any]] = queue.Queue()
        self._opaques = itertools.count()
        threading.Thread(target=self._read, daemon=True).start()

    def ask(self, code: int, body: object = None, **fields: object) -> None:
        texts = {name: str(value) for name, value in fields.items()}
        self._write(
            {"code": code, "opaque": next(self._opaques), "extFields": texts}, body
        )
        reply = self._replies.get(timeout=120)
        assert reply["code"] == 0, reply

    def _write(self, header: dict[str, object], body: object) -> None:
        head = json.dumps(header | {"language": "JAVA", "version": 515}).encode()
        rest = b"" if body is None else json.dumps(body).encode()
        self._socket.sendall(
            struct.pack(">II", 4 + len(head) + len(rest), len(head)) + head + rest
        )

    def _read(self) -> None:
        frames = self._socket.makefile("rb")
        while lengths := frames.read(8):
            length, header_length = struct.unpack(">II", lengths)
            header = json.loads(frames.read(length - 4)[:header_length])
            if header["flag"] & REPLY:
                self._replies.put(header)
            elif not header["flag"] & ONE_WAY:
                self._write({"code": 0, "opaque": header["opaque"], "flag": REPLY}, {})


def milliseconds(action: Callable[[], object]) -> list[float]:
    """An action that gives False has failed. It is not counted, and is tried again."""
    times = []
    for _ in range(RUNS + MAX_FAILURES):
        began = time.perf_counter()
        if action() is not False:
            times.append(1000 * (time.perf_counter() - began))
        if len(times) == RUNS:
            return times
    raise AssertionError(f"{action} keeps failing")


def prints(words: str, *command: str) -> bool:
    """mqadmin exits with 0 even when it times out, so its output must show the work."""
    return words in subprocess.check_output(command, text=True)


def time_commands(site: Deployment, home: str) -> None:
    topic = site.new_topic("Orders")
    client = site.application.ask("consume", "billing", topic)
    id = site.send(topic, "order-7", b"{}")
    site.wait_for_delivery("billing", topic, "order-7")
    site.wait_for_key(topic, "order-7")
    mqadmin = [
        *(
            "java",
            f"-Duser.home={home}",
            f"-Drocketmq.home.dir={home}",
            "-cp",
            java_jars(),
        ),
        *("-Drmq.logback.configurationFile=rmq.tools.logback.xml",),
        "org.apache.rocketmq.tools.command.MQAdminStartup",
    ]
    print("| Command | mqadmin twin | Ours | mqadmin | Sooner |\n|---|---|---|---|---|")
    for ours, twin, words in [
        ("cluster", "clusterList", "broker-a"),
        ("topic list", "topicList", topic),
        ("topic show Orders", "topicStatus -t Orders", "broker-a"),
        ("group lag billing", "consumerProgress -g billing", topic),
        ("group members billing", "consumerConnection -g billing", client),
        ("message find Orders --key order-7", "queryMsgByKey -t Orders -k order-7", id),
    ]:
        commands = [
            site.command(*ours.split()),
            [*mqadmin, *twin.split(), "-n", site.nameserver],
        ]
        fast, slow = (
            statistics.median(milliseconds(partial(prints, words, *command)))
            for command in commands
        )
        print(
            f"| `{ours}` | `{twin}` | {fast:.0f} ms | {slow:,.0f} ms | {slow / fast:.0f}x |"
        )


def fill(site: Deployment) -> None:
    """Every group is online, and behind in one of its queues."""
    broker = Connection(site.json("cluster")["brokers"][0]["address"])
    sizes = {"readQueueNums": QUEUES, "writeQueueNums": QUEUES, "perm": 6}
    topics = [{"topicName": f"topic-{number}"} | sizes for number in range(TOPICS)]
    groups = [{"groupName": f"group-{number}"} for number in range(GROUPS)]
    retries = [
        {"topicName": f"%RETRY%group-{number}"} | sizes for number in range(GROUPS)
    ]
    broker.ask(CREATE_TOPICS, {"topicConfigList": topics + retries})
    broker.ask(CREATE_GROUPS, {"groupConfigList": groups})
    consumers = []
    for number in range(GROUPS):
        topic, group = f"topic-{number}", f"group-{number}"
        broker.ask(
            SEND, "body", a="p", b=topic, c="TBW102", d=QUEUES, e=0, f=0, g=0, h=0
        )
        for id in range(QUEUES):
            broker.ask(
                UPDATE_OFFSET,
                consumerGroup=group,
                topic=topic,
                queueId=id,
                commitOffset=0,
            )
        consumers.append(
            {
                "groupName": group,
                "consumeType": "CONSUME_PASSIVELY",
                "messageModel": "CLUSTERING",
                "subscriptionDataSet": [{"topic": topic, "subString": "*"}],
            }
        )
    broker.ask(HEARTBEAT, {"clientID": "benchmark", "consumerDataSet": consumers})


def time_pages(site: Deployment, browser: Browser) -> None:
    browser.get(site.url + "doctor")
    wait_until(
        "all are behind", lambda: browser.refresh() or "And 980 more" in browser.text()
    )
    print("\n| Page | Median | Slowest |\n|---|---|---|")
    for path, words in [
        ("", "in 1,001 groups"),
        ("topics", "of 10,001"),
        ("topics?q=topic-99&page=1", "of 111"),
        ("topics/topic-7", "group-7"),
        ("groups", "of 1,001"),
        ("groups/group-7", "benchmark"),
        ("messages", "topic-0"),
        ("messages?topic=topic-7", "body"),
        ("delayed", "Nothing is waiting"),
        ("dead-letters", "No dead letter"),
        ("doctor", "And 980 more"),
    ]:
        times = milliseconds(partial(browser.get, site.url + path))
        assert words in browser.text(), browser.text()
        print(
            f"| `/{path}` | {statistics.median(times):.0f} ms | {max(times):.0f} ms |"
        )


def main() -> None:
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        site = Deployment(stack, sys.argv[1], home)
        time_commands(site, home)
        fill(site)
        time_pages(site, stack.enter_context(Browser()))


if __name__ == "__main__":
    main()
