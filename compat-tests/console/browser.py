"""Headless Chromium, used as a person would: by the words on the page."""

import os
import shutil

from deployment import wait_until
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1360,900",
]


def _program(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is missing; install Debian's chromium and chromium-driver"
    return path


class Browser(Chrome):
    def __init__(self) -> None:
        options = ChromeOptions()
        options.binary_location = _program("chromium")
        # Chromium does not run as root with its sandbox.
        for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        super().__init__(options, ChromeService(_program("chromedriver")))

    def field(self, label: str) -> WebElement:
        path = f"//label[starts-with(normalize-space(), '{label}')]/input"
        return self.find_element(By.XPATH, path)

    def fill(self, label: str, text: str) -> None:
        self.field(label).clear()
        self.field(label).send_keys(text)

    def follow(self, words: str) -> None:
        """Clicks the last link or button that ends with these words, and waits for its page."""
        path = f"(//a | //button)[contains(concat(normalize-space(), '$'), '{words}$')]"
        self.execute_script("window.isOld = true")

        def has_clicked() -> bool:
            try:
                self.find_elements(By.XPATH, path)[-1].click()
            except WebDriverException, IndexError:
                # A live part has yet to show it, or was replaced under the pointer.
                return False
            return True

        wait_until(f"{words!r} can be clicked", has_clicked)
        is_new = "return !window.isOld && document.readyState == 'complete'"
        wait_until("the next page loads", lambda: self.execute_script(is_new))

    def text(self, selector: str = "main") -> str:
        """With one space between words."""
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return " ".join(self.execute_script(script, selector).split())

    def wait_for(self, words: str, selector: str = "main") -> None:
        """Without loading the page again."""
        wait_until(f"the page says {words!r}", lambda: words in self.text(selector))

    def reload_until(self, words: str) -> None:
        def is_shown() -> bool:
            self.refresh()
            return words in self.text()

        wait_until(f"the page says {words!r}", is_shown)
