import os
from pathlib import Path

CASES = Path(os.environ.get("SHAREWOOD_CASES") or Path(__file__).parents[1] / "cases")


def case_files(pattern):
    files = sorted(CASES.glob(pattern))
    assert files, f"no case matches {CASES / pattern}"
    return files
