"""Partition rows against Slurm's own answers."""

import json

import numpy as np
import pytest

from cluster.algorithms.oversubscribe import Oversubscribe
from scheduling.algorithms.resources.cores import mask_of
from scheduling.algorithms.rows.repack import (
    RowJob,
    fewest_rows,
    row_order,
    rows_used,
    slurm_repack,
)
from scheduling.algorithms.rows.rows import Rows, by_tier, copy_rows_for
from tests.conformance.cases import case_files

RECORDED = json.loads(case_files("rows.json")[0].read_text())


def cases(kind):
    assert RECORDED[kind], f"there are no {kind} cases"
    return pytest.mark.parametrize("case", RECORDED[kind], ids=lambda case: case["id"])


def member(case, job):
    return RowJob(job, mask_of(case["jobs"][job]["cores"]), case["jobs"][job]["ncpus"])


def before(case):
    return [[member(case, job) for job in row] for row in case["before"]]


@cases("repack")
def test_slurms_repack(case):
    assert [[one.job for one in row] for row in slurm_repack(before(case))] == case["after"]


@cases("repack")
def test_the_default_repack_is_valid_and_never_worse(case):
    layout = fewest_rows(before(case))
    assert len(layout) == len(case["before"])
    assert sorted(one for row in layout for one in row) == sorted(
        one for row in before(case) for one in row
    )
    for row in layout:
        cores = [core for one in row for core in case["jobs"][one.job]["cores"]]
        assert len(cores) == len(set(cores))
    assert rows_used(layout) <= min(case["rows_used"], rows_used(before(case)))


def test_the_default_repack_is_nearly_always_optimal():
    optimal = [rows_used(fewest_rows(before(c))) == c["optimal_rows"] for c in RECORDED["repack"]]
    assert sum(optimal) >= 0.95 * len(optimal) > 0


@cases("row_sort")
def test_row_sort(case):
    assert row_order(case["counts"]) == case["order"]


@cases("sequences")
def test_sequences(case):
    rows = Rows(case["num_rows"], repack=slurm_repack)
    for operation, job, layout, is_dirty in case["steps"]:
        if operation == "remove":
            rows.remove(job)
        elif operation == "refresh":
            rows.refresh()
        else:
            assert rows.add(member(case, job)) == (operation == "add")
        assert (rows.jobs(), rows.is_dirty) == (layout, is_dirty)


@cases("partitions")
def test_partitions(case):
    def mask(nodes):
        return np.isin(np.arange(1000), nodes)

    partitions = dict(enumerate(case["partitions"]))
    rows = {
        key: Rows(
            Oversubscribe.parse(partitions[key]["oversubscribe"]).row_count(
                qos_preempts=case["qos_preemption"]
            )
        )
        for key in by_tier({key: own["tier"] for key, own in partitions.items()})
    }
    assert [[key, len(own.layout)] for key, own in rows.items()] == case["expect"]
    nodes = {key: mask(own["nodes"]) for key, own in partitions.items()}
    copies = copy_rows_for(rows, nodes, mask(case["what_if_nodes"]))
    assert list(copies) == case["what_if_copied"]
    for key, copy in copies.items():
        assert copy.add(RowJob(1, 1, 1))
        assert not any(rows[key].jobs())
