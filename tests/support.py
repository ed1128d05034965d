"""Small builders that tests of every layer share."""

import io
import os
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from cluster.algorithms.inventory import GpuSpec, NodeSpec
from cluster.formats.text import Source
from sharewood.cli import main

CASES = Path(__file__).parent / "cases"
on_each_database = pytest.mark.parametrize("database", ["sqlite", "postgresql"])
HOSTILE = "<img src=x onerror=window.hacked=1>"


def text(content, name="file"):
    return Source.read(name, io.BytesIO(content.encode()))


def node(name, gpus=8, cpus=64, memory_mib=65536, model="A100", gpu_memory_mib=None, **more):
    bays = tuple(GpuSpec(index, model, gpu_memory_mib) for index in range(gpus))
    return NodeSpec(name, cpus, memory_mib, bays, **{"partitions": ("batch",), **more})


def sharewood(*arguments):
    """Runs the command in this process. Any exception but a clean exit fails the test."""
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


def eventually(check, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def missing(cause):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(cause)
