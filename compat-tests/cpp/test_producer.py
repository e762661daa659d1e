"""Every way in which the C++ producer sends."""

import time

from rocketmq.client import SendStatus

from cluster import unique, wait_until


def stored(cluster, clients, topic, count):
    wait_until(f"{count} messages", lambda: cluster.end(topic) >= count)
    return clients.pull(topic)


def test_a_message_arrives_with_its_id_tag_keys_and_properties(cluster, clients):
    topic = cluster.new_topic(1)
    message = clients.message(topic, "你好", "red")
    message.set_keys("k1 k2")
    message.set_property("city", "杭州")

    result = clients.send(message)

    [got] = stored(cluster, clients, topic, 1)
    assert (got.body, got.tag, got.keys, got.city) == ("你好", "red", "k1 k2", "杭州")
    assert (got.id, got.queue_offset) == (result.msg_id, result.offset)


def test_a_first_send_creates_its_topic(cluster, clients):
    topic = unique("topic")
    wait_until("the default topic", lambda: cluster.has_route("TBW102"))

    clients.send(clients.message(topic, "first"))

    wait_until("a route", lambda: cluster.has_route(topic))
    assert clients.consume(topic).sorted_bodies(1) == ["first"]


def test_an_asynchronous_send_is_confirmed_and_arrives(cluster, clients):
    topic = cluster.new_topic(1)
    message = clients.message(topic, "async")
    outcomes = []

    clients.producer.send_async(message, outcomes.append, outcomes.append)

    wait_until("a callback", lambda: outcomes)
    assert outcomes[0].status == SendStatus.OK
    assert [got.body for got in stored(cluster, clients, topic, 1)] == ["async"]


def test_one_way_messages_arrive_with_or_without_a_queue_selector(cluster, clients):
    topic = cluster.new_topic(1)

    clients.producer.send_oneway(clients.message(topic, "anywhere"))
    clients.producer.send_oneway_orderly(clients.message(topic, "selected"), 7)

    bodies = {got.body for got in stored(cluster, clients, topic, 2)}
    assert bodies == {"anywhere", "selected"}


def test_a_large_body_is_stored_compressed_and_arrives_whole(cluster, clients):
    topic = cluster.new_topic(1)
    large = "compressible " * 5000

    clients.send(clients.message(topic, large))

    [got] = stored(cluster, clients, topic, 1)
    assert got.body == large
    assert got.store_size < len(large) / 10


def test_a_delay_level_holds_a_message_back(cluster, clients):
    topic = cluster.new_topic(1)
    message = clients.message(topic, "later")
    message.set_delay_time_level(2)
    due_millis = int(time.time() * 1000) + 2000

    clients.send(message)

    [got] = stored(cluster, clients, topic, 1)
    assert got.body == "later"
    assert got.store_timestamp >= due_millis


def test_a_timer_set_as_a_property_holds_a_message_back(cluster, clients):
    topic = cluster.new_topic(1)
    message = clients.message(topic, "later")
    # Java keeps timers by the second.
    due_millis = (int(time.time()) + 2) * 1000
    message.set_property("TIMER_DELIVER_MS", str(due_millis))

    clients.send(message)

    [got] = stored(cluster, clients, topic, 1)
    assert got.body == "later"
    assert got.store_timestamp >= due_millis
