import json
import subprocess
import sys

import pytest

from tests.support.project import ROOT


@pytest.mark.parametrize("first", [1054, 1843])
def test_the_cache_never_changes_the_items(project, first):
    command = [sys.executable, "-m", "tests.differential", str(first), "2"]
    result = subprocess.run(
        command, cwd=ROOT, env=project.environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    totals = json.loads(result.stdout)["totals"]
    assert totals["warm"] < totals["no cache"]  # A cache that never hit would pass too.
