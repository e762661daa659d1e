"""A cluster from the launcher, with a console and an application of stock clients."""

import base64
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BINARY = os.environ.get("BOOSTERMQ_BINARY", str(ROOT / "target/debug/boostermq"))
PATIENCE_SECONDS = 90


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def java_jars() -> str:
    fetch = [ROOT / "scripts/java-servers", "5.5.1"]
    return subprocess.check_output(fetch, text=True).strip() + "/*"


class Child:
    """A process that is talked to in lines, and ends with `stack`."""

    def __init__(
        self, stack: ExitStack, *command: str | Path, **variables: str
    ) -> None:
        self._process = stack.enter_context(
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                env=os.environ | variables,
            )
        )
        stack.callback(self._process.terminate)

    def text_after(self, start: str) -> str:
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith(start):
                return line.removeprefix(start).strip()
        raise AssertionError(f"{self._process.args!r} ended without {start!r}")

    def ask(self, *words: str) -> str:
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        return self.text_after("answer\t")


class Deployment:
    """`program` is `ours` or a Java release. Its servers end with `stack`."""

    def __init__(self, stack: ExitStack, program: str, home: Path | str) -> None:
        self.program, self._stack = program, stack
        launcher = ROOT / "compat-tests/launcher/target/debug/compat"
        self._control = Child(stack, launcher, "serve", "--binary", BINARY).text_after(
            ""
        )
        self.nameserver = self._start("start-namesrv-as", program)
        self.application = Child(
            stack,
            *("java", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"),
            *(f"-Duser.home={home}", "-cp", f"{java_jars()}:{HERE}/target"),
            *("Application", self.nameserver),
        )
        self.add_broker("broker-a")
        self.url = self.start_console()

    def add_broker(self, name: str) -> None:
        address = self._start(
            "start-broker-as",
            self.program,
            f"namesrvAddr={self.nameserver}",
            f"brokerName={name}",
            "traceTopicEnable=true",
            "diskSpaceWarningLevelRatio=100",
            # Java sheds requests when the machine is busy.
            "brokerFastFailureEnable=false",
            "osPageCacheBusyTimeOutMills=60000",
        )
        wait_until(f"{name} registers", lambda: address in self.run("cluster").stdout)

    def start_console(self, *flags: str, **variables: str) -> str:
        command = self.command("console", "--listen", "127.0.0.1:0", *flags)
        return Child(self._stack, *command, **variables).text_after(
            "The console is at "
        )

    def command(self, *words: str) -> list[str]:
        return [BINARY, *words, "-n", self.nameserver]

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs it again while a server is too slow, as a new JVM is on a busy machine."""
        command, deadline = self.command(*words), time.monotonic() + PATIENCE_SECONDS
        while True:
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if (
                "did not answer within" not in done.stderr
                or time.monotonic() > deadline
            ):
                return done

    def json(self, *words: str) -> Any:
        done = self.run(*words, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def new_topic(self, name: str, queues: int = 2) -> str:
        self.json("topic", "create", name, "--queues", str(queues))
        return name

    def send(
        self, topic: str, key: str, body: bytes, tag: str = "paid", **properties: str
    ) -> str:
        """Gives the message's id."""
        pairs = [word for pair in properties.items() for word in pair]
        return self.application.ask(
            "send", topic, tag, key, base64.b64encode(body).decode(), *pairs
        )

    def wait_for_key(self, topic: str, key: str) -> None:
        """Java indexes in the background."""
        find = ("message", "find", topic, "--key", key)
        wait_until(f"{key} is indexed", lambda: self.run(*find).returncode == 0)

    def wait_for_delivery(
        self, group: str, topic: str, key: str, times: int = 1
    ) -> None:
        wait_until(
            f"{group} has accepted {key} {times} times",
            lambda: int(self.application.ask("accepted", group, topic, key)) >= times,
        )

    def _start(self, *request: str) -> str:
        host, port = self._control.split(":")
        with socket.create_connection((host, int(port))) as control:
            control.sendall("\t".join(request).encode() + b"\n")
            with control.makefile() as replies:
                verdict, *words = replies.readline().split()
        assert verdict == "ok", words
        return words[1]
