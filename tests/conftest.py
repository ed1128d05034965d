import os
import socket

import pytest
from hypothesis import HealthCheck, settings

from tests.slurm.lab import running_lab, why_no_lab

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def unused_port():
    """Bound, so that nothing else takes it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def lab():
    if cause := why_no_lab():
        pytest.fail(cause) if os.environ.get("CI") else pytest.skip(cause)
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    with running_lab(18000 + 200 * worker, "MessageTimeout=3") as lab:
        yield lab
