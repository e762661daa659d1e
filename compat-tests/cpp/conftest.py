"""Stock clients of one shared cluster, which are shut down when a test ends."""

from contextlib import ExitStack
from typing import NamedTuple

import pytest
from rocketmq.client import (
    Message,
    Producer,
    PullConsumer,
    PushConsumer,
    RecvMessage,
    SendStatus,
)

from cluster import PATIENCE_SECONDS, Cluster, unique, wait_until

CONSUME_SUCCESS = 0
RECONSUME_LATER = 1


class Received(NamedTuple):
    """A copy, because the client frees a message when its callback returns."""

    body: str
    id: str
    tag: str
    keys: str
    city: str
    queue_offset: int
    reconsume_times: int
    store_size: int
    store_timestamp: int

    @classmethod
    def of(cls, got):
        return cls(
            got.body.decode(),
            got.id,
            got.tags.decode(),
            got.keys.decode(),
            got.get_property("city").decode(),
            got.queue_offset,
            got.reconsume_times,
            got.store_size,
            got.store_timestamp,
        )


class Inbox(list):
    """What a push consumer was handed, in order of arrival."""

    def wait_for(self, count):
        wait_until(f"{count} messages", lambda: len(self) >= count)
        return list(self)

    def sorted_bodies(self, count):
        return sorted(got.body for got in self.wait_for(count))


class Clients:
    def __init__(self, nameserver, shutdowns):
        self._nameserver = nameserver
        self._shutdowns = shutdowns
        self.producer = self._start(
            Producer(unique("producers"), timeout=PATIENCE_SECONDS * 1000)
        )

    @staticmethod
    def message(topic, body, tag=None):
        message = Message(topic)
        message.set_body(body)
        if tag:
            message.set_tags(tag)
        return message

    def send(self, message):
        result = self.producer.send_sync(message)
        assert result.status == SendStatus.OK
        return result

    def consume(self, topic, group=None, tags="*", failing=False, **options):
        inbox = Inbox()

        def accept(_consumer, handle):
            inbox.append(Received.of(RecvMessage(handle)))
            return RECONSUME_LATER if failing else CONSUME_SUCCESS

        consumer = PushConsumer(group or unique("group"), **options)
        consumer.set_instance_name(unique("client"))
        consumer.set_thread_count(2)
        consumer.subscribe(topic, None, tags)
        # The wrapper's own callback raises again on a failure, so C++ reads a random result.
        consumer._register_callback(accept)
        self._start(consumer)
        return inbox

    def pull(self, topic, tags="*"):
        consumer = self._start(PullConsumer(unique("group")))
        # All instances share one table, unless given their own.
        consumer.offset_table = {}
        return [Received.of(got) for got in consumer.pull(topic, tags)]

    def _start(self, client):
        client.set_namesrv_addr(self._nameserver)
        self._shutdowns.enter_context(client)
        return client


@pytest.fixture(scope="session")
def cluster():
    return Cluster()


@pytest.fixture
def clients(cluster):
    with ExitStack() as shutdowns:
        yield Clients(cluster.nameserver, shutdowns)
