"""What a job runs, and where and with what, is for its owner and the admins alone."""

import json

from django.db import transaction

from cluster.models import EngineName
from cluster.services.nodes import save_nodes
from live.topics import TOPICS
from scheduling.models import Job, Run, UsageSample
from tests.site.test_access import routes
from tests.support import eventually, node

SECRET, USED_MIB = "hush", 987654


def real_jobs(site, folder):
    """Jobs of each kind, failed in each way that names a path, and one that waits."""
    save_nodes([node("here", gpus=0, cpus=8, partitions=("local",))], engine=EngineName.LOCAL)
    folder.mkdir()
    usual = {"partition": "local", "folder": str(folder), "environment": {SECRET: SECRET}}
    cases = [
        {"command": f"echo {SECRET}; exit 1"},
        {"arguments": [f"{folder}/program"], "retries": 1},
        {"command": "true", "folder": f"{folder}/missing"},
        {"command": "true", "output": str(folder)},
        {"arguments": [f"{folder}/program"], "array": "1-2"},
    ]
    ended = [site.submit("boss", [{}], **usual | case) for case in cases]
    eventually(lambda: site.run(1) or set(site.states(*ended)) == {"failed"}, 60)
    site.submit("boss", [{}], command=f"echo {SECRET}", hold=True, **usual)
    site.run()
    UsageSample.objects.create(run=Run.objects.first(), at=site.now, memory_mib=USED_MIB)
    return list(Job.objects.values_list("id", flat=True))


def replies_to(client, jobs):
    for route in routes():
        method, _, path = route.rpartition(" ")
        if "logout" in path:
            continue
        keys = jobs if "jobs/*" in path else jobs[:1]
        queries = [
            "",
            "?view=ended",
            f"?parent={jobs[4]}",
            f"?again={jobs[0]}",
            f"?q={SECRET[:-1]}",
        ]
        for url in (
            "/" + path.replace("*", str(key)) + query
            for key in keys
            for query in (queries if path in ("queue/", "submit/", "api/v1/jobs/") else [""])
        ):
            with transaction.atomic():
                reply = client.generic(method or "GET", url, "{}", "application/json")
                transaction.set_rollback(True)
            yield f"{method} {url}", reply.getvalue().decode(errors="replace")


def leaks(replies):
    return {route for route, text in replies if SECRET in text or str(USED_MIB) in text}


def test_no_route_page_or_topic_shows_another_user_what_is_private(site, tmp_path):
    jobs = real_jobs(site, tmp_path / SECRET)

    assert leaks(replies_to(site.client("carol"), jobs)) == set()
    assert (
        leaks((name, json.dumps(topic.build(), default=str)) for name, topic in TOPICS.items())
        == set()
    )

    own = site.client("boss")
    for path in (f"jobs/{jobs[1]}/", f"api/v1/jobs/{jobs[0]}/usage/", "queue/?view=ended"):
        assert leaks([(path, own.get(f"/{path}").text)])
