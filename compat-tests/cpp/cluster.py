"""A nameserver and a broker from the launcher, and the requests of an operator."""

import itertools
import json
import os
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

PATIENCE_SECONDS = 60

QUERY_CONSUMER_OFFSET = 14
UPDATE_AND_CREATE_TOPIC = 17
GET_MAX_OFFSET = 30
GET_ROUTEINFO_BY_TOPIC = 105
UPDATE_AND_CREATE_SUBSCRIPTIONGROUP = 200
INVOKE_BROKER_TO_RESET_OFFSET = 222

_numbers = itertools.count(1)


def unique(kind: str) -> str:
    return f"{kind}-{next(_numbers):04}"


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Cluster:
    """Its servers last as long as the launcher."""

    def __init__(self) -> None:
        self.broker_is_ours = os.environ["COMPAT_BROKER"] == "ours"
        self.nameserver = _start_server("start-namesrv")
        self.broker = _start_server(
            "start-broker",
            f"namesrvAddr={self.nameserver}",
            "brokerName=broker-a",
            "useServerSideResetOffset=false",
            "messageDelayLevel=1s 2s 1s",
            # Java sheds requests when the machine is busy.
            "brokerFastFailureEnable=false",
            "osPageCacheBusyTimeOutMills=60000",
        )

    def new_topic(self, queues: int, name: str | None = None) -> str:
        topic = name or unique("topic")
        reply = _call(
            self.broker,
            UPDATE_AND_CREATE_TOPIC,
            topic=topic,
            defaultTopic="TBW102",
            readQueueNums=queues,
            writeQueueNums=queues,
            perm=6,
            topicFilterType="SINGLE_TAG",
            order="false",
        )
        assert reply["code"] == 0, reply
        wait_until(f"a route to {topic}", lambda: self.has_route(topic))
        return topic

    def limit_retries(self, group: str, retries: int) -> None:
        config = json.dumps({"groupName": group, "retryMaxTimes": retries}).encode()
        reply = _call(self.broker, UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, config)
        assert reply["code"] == 0, reply

    def has_route(self, topic: str) -> bool:
        reply = _call(self.nameserver, GET_ROUTEINFO_BY_TOPIC, topic=topic)
        return bool(reply["code"] == 0)

    def end(self, topic: str) -> int:
        """The offset that the next message of queue 0 will get."""
        reply = _call(self.broker, GET_MAX_OFFSET, topic=topic, queueId=0)
        return int(reply["extFields"]["offset"])

    def offset_of(self, group: str, topic: str) -> int:
        """The group's stored offset in queue 0, or -1."""
        reply = _call(
            self.broker,
            QUERY_CONSUMER_OFFSET,
            consumerGroup=group,
            topic=topic,
            queueId=0,
        )
        return int(reply["extFields"]["offset"]) if reply["code"] == 0 else -1

    def rewind(self, group: str, topic: str) -> None:
        """Has the broker tell the group's consumers to begin again."""
        reply = _call(
            self.broker,
            INVOKE_BROKER_TO_RESET_OFFSET,
            group=group,
            topic=topic,
            timestamp=0,
            isForce="true",
        )
        assert reply["code"] == 0, reply


def _dial(address: str) -> socket.socket:
    host, port = address.split(":")
    return socket.create_connection((host, int(port)))


def _start_server(*request: str) -> str:
    with _dial(os.environ["COMPAT_CONTROL"]) as control, control.makefile() as lines:
        control.sendall(("\t".join(request) + "\n").encode())
        reply = lines.readline()
    assert reply.startswith("ok\t"), reply
    return reply.split()[2]


def _call(address: str, code: int, body: bytes = b"", **fields: object) -> Any:
    """Returns the reply's header. As CPP, a reset is passed on in the form that C++ reads."""
    texts = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "language": "CPP", "extFields": texts}).encode()
    with _dial(address) as connection, connection.makefile("rb") as frame:
        connection.settimeout(PATIENCE_SECONDS)
        lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
        connection.sendall(lengths + header + body)
        length, header_length = struct.unpack(">II", frame.read(8))
        return json.loads(frame.read(length - 4)[:header_length])
