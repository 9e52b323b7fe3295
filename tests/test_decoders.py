"""Whatever is in a state's manifest or a fixture, reading it works or names the file."""

import json
from contextlib import suppress
from dataclasses import asdict

from hypothesis import given
from scrapy.settings import Settings

from crawlproj.run.state.bucket import Bucket
from crawlproj.run.state.manifests import Manifest, read_manifest
from crawlproj.testing.fixture import MAIN_FILE, Fixture
from crawlproj.utils.errors import SetupError
from tests.support.fuzz import chances, damaged, mangled, seeded
from tests.support.project import ROOT

FILE = {"path": "snapshots/a/runs.sqlite", "size": 1, "sha256": "00"}
LEASE = {"id": "a", "machine": "m", "since": 1.0, "until": 2.0}
MANIFEST = asdict(Manifest(1, [{"id": "a", "time": 1.0, "files": {"runs": FILE}}], LEASE))
FIXTURE = json.loads((ROOT / "tests/fixtures/movies/practice" / MAIN_FILE).read_bytes())


def spoiled(data, chance):
    if chance.random() < 0.3:
        return damaged(json.dumps(data).encode(), chance)
    return json.dumps(mangled(data, chance)).encode()


@seeded
@given(chances)
def test_a_manifest(tmp_path, chance):
    (tmp_path / "manifests").mkdir(exist_ok=True)
    (tmp_path / "manifests/000000000001.json").write_bytes(spoiled(MANIFEST, chance))
    with suppress(SetupError):
        manifest = read_manifest(Bucket(tmp_path.as_uri(), Settings()))
        assert isinstance(manifest.number, int) and all(
            isinstance(path, str) for path in manifest.paths()
        )
        assert not manifest.lease or isinstance(manifest.lease["until"], int | float)


@seeded
@given(chances)
def test_a_fixture(tmp_path, chance):
    (tmp_path / MAIN_FILE).write_bytes(spoiled(FIXTURE, chance))
    with suppress(SetupError):
        fixture = Fixture.read(tmp_path)
        assert all(isinstance(page.header_pairs(), list) for page in fixture.pages)
        assert all(isinstance(page.file, str) for page in fixture.pages)
