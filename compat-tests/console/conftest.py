"""Every test runs on our cluster and on Java's."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from browser import Browser
from deployment import Deployment

PROGRAMS = ["ours", "5.5.1", "4.9.7"]


@pytest.fixture(scope="session")
def deployments(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, Future[Deployment]]]:
    """Java starts while the first tests run."""
    names = [test.name for test in request.session.items]
    needed = [program for program in PROGRAMS if any(program in name for name in names)]
    with ExitStack() as stack, ThreadPoolExecutor() as starts:
        yield {
            program: starts.submit(
                Deployment, stack, program, tmp_path_factory.mktemp("home")
            )
            for program in needed
        }


@pytest.fixture(scope="session", params=PROGRAMS)
def site(
    request: pytest.FixtureRequest, deployments: dict[str, Future[Deployment]]
) -> Deployment:
    return deployments[request.param].result()


@pytest.fixture(scope="session")
def chromium() -> Iterator[Browser]:
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium: Browser, site: Deployment) -> Iterator[Browser]:
    """On the front page. A script error or a breach of the policy fails the test."""
    chromium.get(site.url)
    yield chromium
    chromium.get("about:blank")
    assert [
        line for line in chromium.get_log("browser") if line["source"] != "network"
    ] == []
