"""Every way in which the C++ consumers read."""

from rocketmq.ffi import MessageModel

from cluster import unique, wait_until

STEPS = [f"step-{n}" for n in range(8)]


def fill(clients, topic):
    for step in STEPS:
        clients.send(clients.message(topic, step))


def test_push_and_pull_consumers_get_only_their_tags(cluster, clients):
    topic = cluster.new_topic(1)
    for tag in ["red", "green", "blue"]:
        clients.send(clients.message(topic, tag, tag))

    assert clients.consume(topic, tags="red || blue").sorted_bodies(2) == [
        "blue",
        "red",
    ]
    assert [got.body for got in clients.pull(topic, "green")] == ["green"]


def test_an_orderly_consumer_gets_each_keys_messages_in_order(cluster, clients):
    topic = cluster.new_topic(4)
    keys = ["a", "b", "c"]
    for step in STEPS:
        for key in keys:
            clients.producer.send_orderly(clients.message(topic, step, key), ord(key))

    arrived = clients.consume(topic, orderly=True).wait_for(len(keys) * len(STEPS))

    for key in keys:
        assert [got.body for got in arrived if got.tag == key] == STEPS


def test_every_broadcast_consumer_gets_every_message(cluster, clients):
    topic, group = cluster.new_topic(1), unique("group")
    inboxes = [
        clients.consume(topic, group, message_model=MessageModel.BROADCASTING)
        for _ in range(2)
    ]
    # A broadcast consumer begins at the end of the queue, whenever it first looks.
    wait_until(
        "both to listen",
        lambda: clients.send(clients.message(topic, "?")) and all(inboxes),
    )

    fill(clients, topic)

    for inbox in inboxes:
        wait_until(
            "every step", lambda seen=inbox: set(STEPS) <= {got.body for got in seen}
        )
        assert sorted(got.body for got in inbox if got.body != "?") == STEPS


def test_a_failing_message_is_retried_and_then_becomes_a_dead_letter(cluster, clients):
    topic, group = cluster.new_topic(1), unique("group")
    # The client looks for a missing topic only every 30 s.
    cluster.new_topic(1, f"%RETRY%{group}")
    cluster.limit_retries(group, 2)
    inbox = clients.consume(topic, group, failing=True)

    clients.send(clients.message(topic, "poison"))

    assert [got.reconsume_times for got in inbox.wait_for(3)] == [0, 1, 2]
    # This client names no original topic, over which Java fails and loses the message.
    if cluster.broker_is_ours:
        dead_letters = f"%DLQ%{group}"
        wait_until("the dead letters' route", lambda: cluster.has_route(dead_letters))
        wait_until("a dead letter", lambda: cluster.end(dead_letters))
        assert [got.body for got in clients.pull(dead_letters)] == ["poison"]


def test_an_offset_reset_through_the_client_replays_its_messages(cluster, clients):
    topic, group = cluster.new_topic(1), unique("group")
    fill(clients, topic)
    inbox = clients.consume(topic, group)
    wait_until(
        "the group's offset", lambda: cluster.offset_of(group, topic) == len(STEPS)
    )

    cluster.rewind(group, topic)

    assert inbox.sorted_bodies(2 * len(STEPS)) == sorted(2 * STEPS)
