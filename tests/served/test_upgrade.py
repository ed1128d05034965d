"""Real jobs that an earlier release started, after an upgrade to this one."""

import json

import psutil
import pytest
import requests

from tests.releases.source import COMMITS, unpack
from tests.served.conftest import PASSWORD
from tests.support import eventually, missing

SET_UP = f"""
from sharewood.bootstrap import open_site
open_site()
from fairshare.services.tree import add_member
from people.services import enable_login, issue_token
from scheduling.services.machine import divide_this_machine
divide_this_machine(parts=2, cpus=2, memory_mib=512, gpus=1, gpu_model="T4", actor=None)
user = enable_login(name="boss", password="{PASSWORD}", admin=True, can_run=True)
add_member(user=user, account=None)
print(issue_token(user=user))
"""


def keys_of(value):
    if isinstance(value, dict):
        return {key: keys_of(inner) for key, inner in value.items()}
    return [keys_of(value[0])] if value and isinstance(value, list) else None


@pytest.mark.parametrize("release", COMMITS)
def test_jobs_run_on_and_can_be_read_and_cancelled(blank, release, tmp_path, monkeypatch):
    (old := tmp_path / release).mkdir()
    if not unpack(release, old):
        missing(f"this checkout's history lacks release {release}")
    server, go = blank, tmp_path / "go"
    command = f"echo $$ $PPID; until [ -e {go} ]; do sleep 0.05; done; echo upgraded"

    def submit(key, ending):
        body = {"tasks": [{"gpus": 1}], "command": f"{command}; {ending}"}
        headers = {"Authorization": f"Token {server.tokens['boss']}", "Idempotency-Key": key}
        return requests.post(f"{server.url}/api/v1/jobs/", json=body, headers=headers).json()["id"]

    def log(job):
        return server.call("GET", f"jobs/{job}/log/").split()

    with monkeypatch.context() as patch:
        # Python looks for packages in its working folder first.
        patch.chdir(old)
        server.tokens = {"boss": server.python("-c", SET_UP).communicate()[0].strip()}
        server.start()
    jobs = endless, failing, waiting = (
        submit("a", "sleep 500"),
        submit("b", "exit 3"),
        submit("c", "true"),
    )
    task, supervisor = (psutil.Process(int(pid)) for pid in eventually(lambda: log(endless)))
    eventually(lambda: log(failing))
    assert "cluster.engines.supervisor" in supervisor.cmdline(), "it is not the old one"
    server.process.terminate()
    server.process.wait()

    server.start()
    go.touch()

    assert (server.ended(failing)["exit_code"], server.ended(waiting)["exit_code"]) == (3, 0)
    assert eventually(lambda: log(endless)[2:]) == ["upgraded"]
    assert (server.job(endless)["state"], submit("a", "sleep 500")) == ("running", endless)
    server.call("POST", f"jobs/{endless}/cancel/")
    assert server.ended(endless)["state"] == "cancelled"
    assert not task.is_running()
    assert [len(server.job(job)["runs"]) for job in jobs] == [1, 1, 1]
    first, last = (json.loads((server.home / f"runs/{n}/launch.json").read_text()) for n in (1, 3))
    assert keys_of(first) == keys_of(last)
