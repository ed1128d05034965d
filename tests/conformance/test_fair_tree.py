import json

import pytest

from tests.conformance.cases import case_files
from tests.support import sharewood


def rows(lines):
    header, *body = (line.split("|") for line in lines)
    return [dict(zip(header, row, strict=True)) for row in body]


@pytest.mark.parametrize("path", case_files("fair-tree/*.json"), ids=lambda path: path.stem)
def test_mode_slurm_prints_slurms_digits(path):
    recorded = rows(json.loads(path.read_text())["sshare"])
    printed = rows(sharewood("rank", path, "--ties", "slurm").stdout.splitlines())

    assert list(printed[0])[-1] == "LevelFS"
    assert printed == [{column: row.get(column, "") for column in printed[0]} for row in recorded]
