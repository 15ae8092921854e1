import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from bench.cli import main


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Every test starts with a cold cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DCASE_BENCH_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def need():
    """`need(condition, what)` skips a test that lacks something outside; in CI it fails instead."""

    def require(condition, what):
        if not condition:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return require


@pytest.fixture(scope="session")
def real_data(need):
    """The folder of real score files, names, labels and clips."""
    folder = os.environ.get("DCASE_BENCH_TEST_DATA")
    need(folder, "real data: set DCASE_BENCH_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process. An exception that would show a traceback fails the test."""
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
