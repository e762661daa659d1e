"""What an operator comes to the console and the commands for."""

import json
import os
import pty
import subprocess
from urllib.request import urlopen

from browser import Browser
from deployment import Deployment, wait_until

HOSTILE = "<script>window.hacked=1</script><img/src=x/onerror=window.hacked=1>"


def open_message(
    browser: Browser, site: Deployment, topic: str, key: str, id: str
) -> None:
    site.wait_for_key(topic, key)
    browser.follow("Messages")
    browser.fill("Topic", topic)
    browser.fill("Key or id", key)
    browser.follow("Find")
    assert browser.text("tbody").count("…" + id[-10:]) == 1
    browser.follow(id[-10:])


def test_a_message_is_found_by_key_with_what_became_of_it(
    browser: Browser, site: Deployment
) -> None:
    browser.wait_for(
        "BoosterMQ" if site.program == "ours" else f"RocketMQ {site.program}"
    )
    topic = site.new_topic("Orders")
    client = site.application.ask("consume", "billing", topic)
    site.send(topic, "order-1", b"another")
    id = site.send(topic, "order-2", "第二 order".encode())
    site.wait_for_delivery("billing", topic, "order-2")

    open_message(browser, site, topic, "order-2", id)
    assert browser.text("#body") == "第二 order"
    browser.reload_until("billing consumed")
    browser.follow("billing")
    browser.wait_for(f"Orders broker-a 1 1 1 0 {client}")

    message = site.json("message", "show", topic, id)["message"]
    for flags in [("--id", message["offset_id"]), ("--since", "1h", "--limit", "1")]:
        assert site.json("message", "find", topic, *flags)["messages"][0]["id"] == id


def test_reports_of_tracing_clients_are_shown(
    browser: Browser, site: Deployment
) -> None:
    topic, sent, reported = site.new_topic("Visits"), [], []
    site.application.ask("consume", "counter", topic)
    expected = ["send succeeded"]
    # A 5.x consumer reports only on messages with a region, which 4.9 does not store.
    if site.program != "4.9.7":
        expected.append("consumption succeeded")

    def is_one_reported() -> bool:
        """Reports may be lost when the machine is busy, so no one message will do."""
        sent.append(site.send(topic, f"visit-{len(sent)}", b"visit"))
        number = len(sent) // 2
        text = site.run("message", "trace", topic, sent[number]).stdout
        if all(words in text for words in expected):
            reported.append((f"visit-{number}", sent[number]))
        return bool(reported)

    wait_until("a message is reported", is_one_reported)
    open_message(browser, site, topic, *reported[0])
    assert all(f"127.0.0.1 {words}" in browser.text("#fate") for words in expected)


def test_a_healthy_cluster_has_no_findings(browser: Browser, site: Deployment) -> None:
    assert site.json("doctor")["findings"] == []
    browser.follow("Doctor")
    browser.reload_until("No trouble found")


def test_markup_stays_text_and_any_body_can_be_read(
    browser: Browser, site: Deployment
) -> None:
    topic = site.new_topic("Bodies")
    id = site.send(topic, HOSTILE, HOSTILE.encode(), tag=HOSTILE, **{HOSTILE: HOSTILE})
    open_message(browser, site, topic, HOSTILE, id)
    assert browser.text("#body") == HOSTILE
    for _page in ["message", "list"]:
        assert browser.text().count(HOSTILE) >= 3
        assert (
            browser.execute_script(
                "return document.querySelector('main script, main img')"
            )
            is None
        )
        assert browser.execute_script("return window.hacked") is None
        browser.back()

    # The client compresses a body of this size.
    large = b"\xff\x00binary" * 1000
    open_message(browser, site, topic, "large", site.send(topic, "large", large))
    assert "Compressed to" in browser.text()
    assert browser.text("#body").startswith("0000 ff 00 62 69 6e 61 72 79")
    with urlopen(f"{browser.current_url}/body") as download:
        assert download.read() == large
        assert download.headers["content-disposition"].startswith("attachment")


def test_a_group_is_seen_to_fall_behind_and_is_reset(
    browser: Browser, site: Deployment
) -> None:
    topic = site.new_topic("Parcels")
    site.application.ask("consume", "shipping", topic)
    site.send(topic, "first", b"first")
    site.wait_for_delivery("shipping", topic, "first")
    browser.follow("Groups")
    browser.follow("shipping")
    browser.wait_for("Lag 0 Consumers 1", ".stats")

    site.application.ask("stop", "shipping")
    for number in range(6):
        site.send(topic, f"late-{number}", b"late")
    browser.wait_for("Lag 6 Consumers 0", ".stats")
    browser.wait_for("Lag 6", ".chart")

    browser.follow("Reset offsets")
    browser.field("The end").click()
    browser.follow("Preview")
    assert "skip 6 unread messages and get 0 messages again" in browser.text("#preview")
    assert site.json("group", "lag", "shipping")["group"]["lag"] == 6
    browser.follow("Reset offsets")
    assert "The offsets were reset" in browser.text()
    assert browser.text(".stats").startswith("Lag 0 ")


def test_a_running_group_is_rewound_in_a_terminal(site: Deployment) -> None:
    topic = site.new_topic("Ledger", queues=1)
    site.application.ask("consume", "audit", topic)
    site.send(topic, "entry", b"entry")
    site.wait_for_delivery("audit", topic, "entry")
    wait_until(
        "it commits", lambda: site.json("group", "lag", "audit")["group"]["lag"] == 0
    )

    for answer, code in [(b"\n", 1), (b"y\n", 0)]:
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        reset = site.command("group", "reset", "audit", topic, "--to", "1h")
        done = subprocess.run(reset, stdin=terminal, capture_output=True, check=False)
        os.close(keyboard)
        os.close(terminal)
        assert done.returncode == code
        assert b"get 1 message again.\nGo ahead? [y/N]" in done.stderr
    site.wait_for_delivery("audit", topic, "entry", times=2)


def test_a_dead_letter_is_sent_again(browser: Browser, site: Deployment) -> None:
    topic = site.new_topic("Mails")
    site.application.ask("consume", "mailer", topic)
    site.application.ask("mood", "mailer", "fails")
    site.send(topic, "mail-1", b"dear reader")
    browser.follow("Dead letters")
    browser.follow("mailer")
    assert "mail-1 dear reader Mails" in browser.text("tbody")
    findings = json.loads(site.run("doctor", "--json", "--watch", "1").stdout)[
        "findings"
    ]
    assert ("dead_letters", "mailer") in [
        (each["trouble"], each["subject"]) for each in findings
    ]

    site.application.ask("mood", "mailer", "works")
    site.wait_for_key("%DLQ%mailer", "mail-1")
    browser.follow("Send again")
    assert "1 dead letter will go to" in browser.text()
    browser.follow("Send again")
    site.wait_for_delivery("mailer", topic, "mail-1")
    browser.reload_until("sent again")
    browser.follow("Dead letters")
    assert "No dead letter is waiting" in browser.text()


def test_delayed_messages_are_listed_until_their_time(
    browser: Browser, site: Deployment
) -> None:
    topic = site.new_topic("Reminders")
    id = site.send(topic, "by-level", b"later", DELAY="17")
    expected = [f" min …{id[-10:]} by-level later Reminders level 17"]
    if site.program != "4.9.7":
        id = site.send(topic, "by-timer", b"later", TIMER_DELAY_SEC="9000")
        expected.append(f"in 2 h …{id[-10:]} by-timer later Reminders timer")
    browser.follow("Delayed")
    for row in expected:
        browser.reload_until(row)

    site.json("topic", "delete", topic, "--yes")
    browser.follow("Topics")
    assert topic not in browser.text()


def test_a_login_guards_the_pages(browser: Browser, site: Deployment) -> None:
    browser.get(
        site.start_console("--user", "admin", BOOSTERMQ_CONSOLE_PASSWORD="sesame")
    )
    for password, words in [("guess", "is wrong"), ("sesame", "Brokers answering 1")]:
        browser.fill("Name", "admin")
        browser.fill("Password", password)
        browser.follow("Log in")
        assert words in browser.text("body")
    browser.follow("Log out")
    assert browser.field("Password")
