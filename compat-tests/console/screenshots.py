"""Fills a cluster with a small shop's traffic, and photographs every page into a directory."""

import json
import math
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from browser import Browser
from deployment import Deployment

TRAFFIC_SECONDS = 70
READERS = {
    "billing": "Orders",
    "shipping": "Orders",
    "ledger": "Payments",
    "mailer": "Emails",
}


def photograph(browser: Browser, url: str, name: Path) -> None:
    browser.get(url)
    for width in [1360, 400]:
        for theme in ["light", "dark"]:
            browser.execute_script(
                "document.documentElement.dataset.theme = arguments[0]", theme
            )
            size = {
                "width": width,
                "height": 600,
                "deviceScaleFactor": 1,
                "mobile": False,
            }
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            size["height"] = browser.execute_script(
                "return document.documentElement.scrollHeight"
            )
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.save_screenshot(f"{name}-{width}-{theme}.png")


def trade(site: Deployment) -> None:
    site.add_broker("broker-b")
    for topic in ["Orders", "Payments", "Emails", "Reminders"]:
        site.new_topic(topic)
    for group, topic in READERS.items():
        site.application.ask("consume", group, topic)
    site.application.ask("mood", "mailer", "fails")
    for number in range(3):
        site.send(
            "Emails", f"mail-{number}", b'{"to":"ada@example.com","template":"receipt"}'
        )
        site.send(
            "Reminders",
            f"cart-{number}",
            b"Your cart is waiting",
            DELAY=str(14 + number),
        )
    site.send("Reminders", "trial-7", b"Your trial ends today", TIMER_DELAY_SEC="90000")
    site.send("Payments", "scan", bytes(range(256)) * 20)
    # A new console, so that the charts begin with the traffic.
    site.url = site.start_console()
    began, number = time.monotonic(), 1000
    while (seconds := time.monotonic() - began) < TRAFFIC_SECONDS:
        site.application.ask("mood", "shipping", "hangs" if seconds > 35 else "works")
        number += 1
        order = {
            "order": number,
            "customer": f"c-{number % 89}",
            "total": number % 97 + 0.5,
        }
        for topic in ["Orders", "Payments"]:
            site.send(topic, f"order-{number}", json.dumps(order).encode())
        time.sleep(0.04 + 0.03 * math.sin(seconds / 6))


def main() -> None:
    directory = Path(sys.argv[1])
    with ExitStack() as stack:
        site = Deployment(
            stack, "ours", stack.enter_context(tempfile.TemporaryDirectory())
        )
        browser = stack.enter_context(Browser())
        lists = [
            "",
            "topics",
            "groups",
            "messages",
            "delayed",
            "dead-letters",
            "doctor",
        ]
        for path in lists:
            photograph(
                browser, site.url + path, directory / f"empty-{path or 'overview'}"
            )
        trade(site)
        text, binary = (
            site.json("message", "find", topic, "--key", key)["messages"][0]
            for topic, key in [("Orders", "order-1100"), ("Payments", "scan")]
        )
        pages = {path or "overview": path for path in lists} | {
            "topic": "topics/Orders",
            "group": "groups/shipping",
            "reset": "groups/shipping/reset?topic=Orders&to=latest",
            "found": "messages?topic=Orders",
            "text": f"messages/{text['broker']}/{text['log_offset']}",
            "binary": f"messages/{binary['broker']}/{binary['log_offset']}",
            "letters": "dead-letters/mailer",
            "resend": "dead-letters/mailer/resend",
            "failure": "topics/Nothing",
        }
        for name, path in pages.items():
            photograph(browser, site.url + path, directory / name)
        guarded = site.start_console(
            "--user", "admin", BOOSTERMQ_CONSOLE_PASSWORD="sesame"
        )
        photograph(browser, guarded, directory / "login")


if __name__ == "__main__":
    main()
