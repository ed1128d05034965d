import hashlib
import json
import re

import pytest

from cluster.algorithms.census import Host, census, updated_average
from cluster.algorithms.host_classes import CPU_CLASSES, CPU_TYPES, ClassType, cpu_classes
from cluster.algorithms.slots import SlotWindow, allocate
from cluster.formats import census_files
from tests.conformance.cases import case_files
from tests.support import text

RECORDED = json.loads(case_files("slots.json")[0].read_text())


def cases(kind):
    assert RECORDED[kind]
    return pytest.mark.parametrize("case", RECORDED[kind], ids=lambda case: case["id"])


def by_class(figures):
    return {ClassType(kind): {int(n): own[n] for n in own} for kind, own in figures.items()}


@cases("classify")
def test_hosts_get_boincs_classes(case):
    classes = cpu_classes(case["os"], case["vendor"], case["model"])
    assert [classes.get(kind) for kind in CPU_TYPES] == [case["fine"], case["coarse"]]


@cases("allocate")
def test_slots_are_shared_out_and_taken_as_in_boinc(case):
    weights = {ClassType(kind): weight for kind, weight in case["weights"].items()}
    quotas = allocate(case["total_slots"], weights, by_class(case["credit"]))
    for kind, expected in case["expect"].items():
        assert quotas[kind].slots == expected["slots"]
        assert [quotas[kind].of(number) for number in range(CPU_CLASSES)] == [
            expected["uncommitted"],
            *(expected["classes"].get(str(n), expected["other"]) for n in range(1, CPU_CLASSES)),
        ]
    window, calls = SlotWindow(quotas), case.get("accept", [])
    assert [[kind, number, window.accept(kind, number)] for kind, number, _ in calls] == calls


@cases("census")
def test_a_census_gives_boincs_figures_and_files(case):
    hosts = [
        Host(cpu_classes(host["os"], host["vendor"], host["model"]), host["flops"], host["credit"])
        for host in case["hosts"]
    ]
    for cap in ("1e18", "1e13"):
        credit, speeds = census(hosts, float(cap))
        expected = case[f"cap_{cap}"]
        assert speeds == pytest.approx(
            (expected["mean"], expected["stdev"]), abs=1e-6 * expected["mean"]
        )
    for kind, own in by_class(case["credit"]).items():
        assert credit[kind] == pytest.approx(own)

    hr_info = census_files.write_hr_info(credit)
    assert hashlib.sha256(hr_info.encode()).hexdigest() == case["hr_info_sha256"]
    assert census_files.write_hr_info(census_files.read_hr_info(text(hr_info))) == hr_info
    written = census_files.write_perf_info(speeds)
    assert re.fullmatch(r"\d+\.\d{6} \d+\.\d{6}\n", written)
    for perf_info in {written, case.get("perf_info", written)}:
        read = census_files.read_perf_info(text(perf_info))
        assert read == pytest.approx(speeds, abs=1e-6 * speeds.mean)
        assert census_files.write_perf_info(read) == perf_info


@cases("average")
def test_credit_decays_as_in_boinc(case):
    update = (case[name] for name in ("average", "updated_at", "now", "work", "work_started"))
    assert updated_average(*update) == pytest.approx(case["expect"], rel=1e-9)
