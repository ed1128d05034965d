"""A web process and a scheduler, with a long queue, a long history and 500 open websockets."""

import argparse
import asyncio
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import requests
from websockets.asyncio.client import connect

from benchmarks.served import COMMAND, running

# About 8,000 of the live jobs start.
LIVE, FINISHED, ACCOUNTS, SOCKETS = 59_000, 200_000, 100, 500
SHARES = "".join(
    f"Parent - root\nAccount - a{account}\nParent - a{account}\n"
    + "".join(f"User - u{account}x{user}\n" for user in range(49))
    for account in range(ACCOUNTS)
)
TOPICS = [["jobs"], ["jobs"], ["jobs"], ["placements"], ["tree", "ranks"]]
PAGES = [
    "",
    "queue/",
    "queue/?view=ended",
    "queue/?q=train-77",
    "queue/?sort=name",
    "queue/?mine=on",
]
PAGES += ["jobs/9/", f"jobs/{FINISHED + 9}/", "submit/", "placements/", "partitions/", "shares/"]
PAGES += ["host-classes/", "reports/", "reports/?by=user", "lab/", "account/", "metrics"]
PAGES += [
    f"api/v1/{own}" for own in ("jobs/", "jobs/?order=queue", "jobs/?state=running", "nodes/")
]
PAGES += [f"api/v1/{own}/" for own in ("partitions", "associations", "host-classes", "reports")]
PAGES += [f"admin/{own}/" for own in ("scheduling/job", "cluster/node", "fairshare/association")]


class Audience:
    def __init__(self, url: str) -> None:
        self.url, self.heard = url.replace("http", "ws") + "/ws/v1/", defaultdict(list)

    async def listen(self, token: str, topics: list[str], *, reads: bool) -> None:
        headers = {"Authorization": f"Token {token}"}
        options = {"max_size": None, "max_queue": 1, "ping_interval": None, "open_timeout": 120}
        async with connect(self.url, additional_headers=headers, **options) as socket:
            await socket.send(json.dumps({"subscribe": ["status", *topics]}))
            if not reads:
                socket.transport.pause_reading()
                await asyncio.Event().wait()
            async for message in socket:
                if message.startswith('{"topic":"status"') and '"strategy"' in message:
                    self.heard["even" in message].append(time.monotonic())


async def measure(site, logins: dict, processes: list[psutil.Process], minutes: float) -> None:
    audience, client = Audience(site.client.url), site.client
    listeners = [
        asyncio.create_task(audience.listen(token, topics, reads=True))
        for token, topics in zip(logins["tokens"][:SOCKETS], cycle(TOPICS))
    ]
    deaf = audience.listen(logins["tokens"][0], ["placements", "ranks"], reads=False)
    listeners.append(asyncio.create_task(deaf))
    while len(audience.heard[False]) < SOCKETS:
        await asyncio.sleep(1)
    delays, seconds, memory = [], defaultdict(list), []
    session, ends_at = requests.Session(), time.monotonic() + 60 * minutes
    headers = {"Authorization": f"Token {client.token}"}

    def browse() -> None:
        for page in PAGES:
            began = time.perf_counter()
            session.get(
                f"{client.url}/{page}", cookies=logins["admin"], allow_redirects=False
            ).raise_for_status()
            seconds[page].append(time.perf_counter() - began)
            time.sleep(0.1)
        client.post("jobs/", {"tasks": [{"gpus": 1}], "duration_s": 60, "time_limit_s": 60})

    def switch(strategy: str) -> float:
        url, body = f"{client.url}/api/v1/policy/", {"strategy": strategy}
        requests.patch(url, json=body, headers=headers).raise_for_status()
        return time.monotonic()

    while time.monotonic() < ends_at:
        browsing = asyncio.create_task(asyncio.to_thread(browse))
        for strategy in ("even", "bestfit"):
            heard = audience.heard[strategy == "even"] = []
            committed_at = await asyncio.to_thread(switch, strategy)
            while len(heard) < SOCKETS:
                await asyncio.sleep(0.05)
            delays.append(np.percentile(heard, 95) - committed_at)
        await browsing
        memory.append(sum(process.memory_info().rss for process in processes) / 2**20)
    print(client.get("jobs/", state="pending", limit=1)["count"], "jobs wait")
    print(f"95% of {SOCKETS} clients had each of {len(delays)} changes in a median of", end=" ")
    print(f"{np.median(delays):.2f} s, and at worst {max(delays):.2f} s")
    for page, own in seconds.items():
        median, slow = 1000 * np.percentile(own, [50, 95])
        print(f"/{page}: median {median:.0f} ms, 95% in {slow:.0f} ms")
    print(
        "MiB in each quarter of the run:", [round(max(part)) for part in np.array_split(memory, 4)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("openb", type=Path, help="the folder of the openb CSV files")
    parser.add_argument("--minutes", type=float, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (shares := Path(folder, "shares")).write_text(SHARES)
        sizes = (
            str(given.openb / "openb_pod_list_default.csv"),
            LIVE,
            FINISHED,
            f"{folder}/logins",
        )
        script = f"import benchmarks.large_site as own; own.fill(*{sizes})"
        imports = ("nodes", given.openb / "openb_node_list_gpu_node.csv"), ("shares", shares)
        with (
            running(*imports, script=script, options=["--no-scheduler"]) as site,
            subprocess.Popen(
                [*COMMAND, "scheduler"], env=site.environment, stderr=subprocess.DEVNULL
            ) as scheduler,
        ):
            try:
                time.sleep(60)
                processes = [psutil.Process(own.pid) for own in (site.server, scheduler)]
                logins = json.loads(Path(folder, "logins").read_text())
                asyncio.run(measure(site, logins, processes, given.minutes))
            finally:
                scheduler.terminate()


if __name__ == "__main__":
    main()
