"""Each attempt's log, through the API and in the page's own markup."""

import shutil

import pytest

from scheduling.models import Run
from scheduling.selectors.logs import MAX_LOG_BYTES, folder_of
from scheduling.services.site.machine import divide_this_machine
from tests.support import eventually


@pytest.fixture
def job(site):
    """One that has failed twice."""
    divide_this_machine(parts=1, cpus=2, memory_mib=512, gpus=0, gpu_model="", actor=None)
    command = r"printf '\033[31m%s\r\377' $SHAREWOOD_ATTEMPT; exit 1"
    job = site.submit("boss", [{}], command=command, retries=1)
    eventually(lambda: site.run(1) or site.states(job) == ["failed"])
    return job


@pytest.fixture
def get(site, job):
    return lambda **query: site.client("boss").get(f"/api/v1/jobs/{job}/log/", query)


def test_each_attempt_has_its_own_raw_log(site, job, get):
    replies = [get(attempt=1), get(attempt=2), get()]
    assert [reply.content for reply in replies] == [b"\033[31m%d\r\377" % n for n in (1, 2, 2)]
    assert get(attempt=1, offset=5).content == b"1\r\377"
    for query in ("attempt=1", "download=true"):
        assert site.client("bob").get(f"/api/v1/jobs/{job}/log/?{query}").status_code == 403


def test_an_attempt_that_there_has_not_been_is_refused(site, job, get):
    reply = get(attempt=3)
    assert (reply.status_code, reply.json()["detail"]) == (
        404,
        f"Job {job} has no attempt 3. It has had 2.",
    )
    assert [get(attempt=text).status_code for text in (0, "x", 10**30)] == [400, 400, 404]
    assert 'data-attempt="2"' in site.client("boss").get(f"/jobs/{job}/?attempt=x").text


def test_a_download_has_the_whole_log_as_it_was_when_it_began(job, get):
    log = folder_of(Run.objects.get(attempt=1)).log
    log.write_bytes(content := b"first" + bytes(MAX_LOG_BYTES))
    reply = get(attempt=1, download="true")
    first_chunk = next(reply.streaming_content)
    log.write_bytes(content + b"later")
    assert first_chunk + reply.getvalue() == content
    assert reply["Content-Disposition"] == f'attachment; filename="job-{job}-attempt-1.log"'


@pytest.mark.parametrize("cause", ["is missing", "cannot be read: Not a directory"])
def test_a_log_that_is_not_there_says_why(site, job, get, cause):
    folder = folder_of(Run.objects.get(attempt=2)).path
    shutil.rmtree(folder)
    if cause != "is missing":
        folder.touch()
    text, download = get(), get(download="true")
    assert (text.status_code, text.content, cause in text["Log-Problem"]) == (200, b"", True)
    assert (download.status_code, cause in download.json()["detail"]) == (404, True)
    assert f"Its log {cause}" in site.client("boss").get(f"/jobs/{job}/").text
    assert get(attempt=1).status_code == 200


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"umask": "888"}, "such as 077"), ({"umask": 77}, "such as 077"), ({"stack_kib": -2}, "-1")],
)
def test_a_bad_umask_or_stack_is_refused(site, fields, words):
    assert words in site.refusal("ann", **fields)
