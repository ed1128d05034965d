import json
import random
import time

import pytest
import requests
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.served.conftest import Server
from tests.support import eventually

TOPICS = ["placements", "tree", "ranks"]


def socket(server, **options):
    options = options or {"additional_headers": {"Authorization": f"Token {server.tokens['ann']}"}}
    return connect(f"ws://127.0.0.1:{server.port}/ws/v1/", max_queue=None, **options)


class JobMirror:
    def __init__(self, connection):
        self.connection, self.states, self.revisions, self.patches = connection, {}, {}, 0
        connection.send(json.dumps({"subscribe": TOPICS}))
        while len(self.states) < len(TOPICS):
            self.take(connection.recv(30))

    def take(self, text):
        message = json.loads(text)
        topic = message["topic"]
        if "state" in message:
            self.states[topic] = message["state"]
        else:
            assert message["since"] == self.revisions[topic]
            self.patches += 1
            for name, rows in message["patch"].items():
                merged = self.states[topic][name] | rows
                self.states[topic][name] = {
                    key: row for key, row in merged.items() if row is not None
                }
        self.revisions[topic] = message["revision"]

    def catch_up(self):
        try:
            while True:
                self.take(self.connection.recv(0.5))
        except TimeoutError:
            return self.states


@pytest.mark.parametrize("seed", [1, 2])
def test_the_first_state_plus_the_pushes_equals_a_fresh_fetch(server, seed):
    rng = random.Random(seed)
    with socket(server) as connection:
        mirror = JobMirror(connection)
        for step in range(25):
            task = rng.choice([{"gpus": 1}, {"gpu_milli": 300}, {"gpus": 1, "count": 2}])
            server.submit("ann", [task], duration_s=rng.choice([0.2, 0.2, 900]))
            if rng.random() < 0.3:
                key = server.key(rng.choice(["arts", "bio"]))
                server.call("PATCH", f"associations/{key}/", {"shares": rng.randrange(9)})
            if step == 12:
                server.import_text("nodes", "name,cpus,memory_mib,gpus\nlate,8,8,8\n")
            time.sleep(rng.random() / 10)
        time.sleep(1)
        # A second server has built nothing yet, so its state comes straight from the database.
        server.start("serve", "--no-scheduler")

        def fresh():
            with socket(server) as other:
                return JobMirror(other).states

        eventually(lambda: mirror.catch_up() == fresh())
    assert mirror.patches > 5
    running = server.call("GET", "jobs/?state=running")["results"]
    assert {str(job["id"]) for job in running} == set(mirror.states["placements"]["jobs"]) != set()


def test_the_socket_takes_a_login_only_from_the_sites_own_pages(server):
    session = requests.Session()
    session.get(f"{server.url}/login/")
    login = {"username": "ann", "password": "correct horse"}
    session.post(
        f"{server.url}/login/", {**login, "csrfmiddlewaretoken": session.cookies["csrftoken"]}
    )
    cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in session.cookies.items())}
    refused = [
        {"origin": server.url},
        {"additional_headers": {"Authorization": "Token wrong"}},
        {"additional_headers": cookie},
        {"additional_headers": cookie, "origin": "http://127.0.0.1:1"},
    ]
    for options in refused:
        with pytest.raises(InvalidStatus, match="403"), socket(server, **options):
            pass
    with socket(server, additional_headers=cookie, origin=server.url) as connection:
        for nonsense in ("?", '{"subscribe": [[]]}', '{"subscribe": ["secrets"]}'):
            connection.send(nonsense)
            assert "error" in json.loads(connection.recv(30))


def test_a_job_outlives_a_killed_server_and_runs_once(server, tmp_path):
    gate = tmp_path / "gate"
    script = f"echo start; until [ -e {gate} ]; do sleep 0.1; done; echo end; exit 4"
    job = server.submit("ann", [{}], command=script, time_limit_s=60)
    eventually(lambda: server.call("GET", f"jobs/{job}/log/"))
    server.process.kill()
    gate.touch()
    server.start()
    eventually(lambda: server.job(job)["state"] == "failed")
    assert (server.job(job)["exit_code"], len(server.job(job)["runs"])) == (4, 1)
    assert server.call("GET", f"jobs/{job}/log/") == "start\nend\n"


@pytest.mark.parametrize(
    ("command", "words"), [("serve", "cannot listen"), ("demo", "holds a real site")]
)
def test_a_server_that_cannot_start_says_why_in_one_line(server, command, words):
    port = server.port if command == "serve" else 0
    other = Server(server.home, server.environment["DATABASE_URL"])
    other.errors = server.errors.with_suffix(".other")
    assert other.python("-m", "sharewood", command, "--port", port).wait(60) == 1
    (line,) = other.errors.read_text().splitlines()
    assert words in line
