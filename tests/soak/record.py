"""Checks the record of runs against the rows that the site has really added, changed and lost."""

import shutil
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from crawlproj.run.record.runs import find_runs
from crawlproj.run.tables.changes import changes_in
from crawlproj.utils import runs_file

_FIELDS = ("country", "population")


class Record:
    def __init__(self, output, site):
        self._output, self._site = output, site
        self.runs = []
        self.true_changes = []  # Of the good runs, as `(run, key, change)`.

    def check(self):
        """It reads a copy, so that the next crawl finds any journal that a kill has left."""
        with tempfile.TemporaryDirectory() as folder:
            for path in self._output.glob("runs.sqlite*"):
                shutil.copy(path, folder)
            with closing(runs_file.connect(Path(folder, "runs.sqlite"))) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                self._check(db)

    def _check(self, db):
        runs, baseline, rows = find_runs(db), None, {}
        for run in self.runs:
            assert run.reason != "finished" or run in runs, f"Run {run.number} has been altered"
        self.runs, self.true_changes = runs, []
        for run in runs:
            said = {c.key: (c.change, _values(c.row), c.fields) for c in changes_in(db, run)}
            counts = Counter(added=run.added, changed=run.changed, gone=run.gone)
            assert counts == Counter(kind for kind, *_ in said.values()), f"{run} has {said}"
            if run.result == "unfinished" or run.cause.startswith("overtaken"):
                assert not said, f"Run {run.number} is {run.result}, but reports {said}"
                continue
            assert run.baseline == baseline, f"{run} should follow run {baseline}"
            shown = self._site.at(run.ended).rows
            true = _difference(rows, shown)
            if run.result == "good":
                baseline, rows = run.number, shown
                self.true_changes += [(run.number, key, true[key][0]) for key in sorted(true)]
            else:  # It may have seen only a part, and so it can't tell what has gone.
                true = {key: c for key, c in true.items() if key in said and c[0] != "gone"}
            assert said == true, f"Run {run.number} reports {said}, and not {true}"


def _values(row):
    return {name: row.get(name) for name in _FIELDS}


def _difference(old, new):
    changes = {key: ("gone", old[key], {}) for key in old.keys() - new.keys()}
    for key, row in new.items():
        if key not in old:
            changes[key] = "added", row, {}
        elif fields := {n: (old[key][n], row[n]) for n in _FIELDS if old[key][n] != row[n]}:
            changes[key] = "changed", row, fields
    return changes
