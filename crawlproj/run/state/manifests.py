"""Says which snapshot is current, and who is making the next.

Each change creates the manifest with the next number, which only one of two writers can do.
"""

import json
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from crawlproj.run.state.bucket import Bucket
from crawlproj.utils.errors import SetupError

KEPT_SNAPSHOTS = 3
_VERSION = 1
_KEPT_MANIFESTS = 10
_ORPHAN_SECS = 7 * 86400  # How long a snapshot that never became current is kept.
_TRIES = 5


@dataclass
class Manifest:
    number: int = 0
    # The newest first. Each has an `id`, a `time`, and `files` with a `path`, `size` and `sha256`.
    snapshots: list[dict[str, Any]] = field(default_factory=list)
    lease: dict[str, Any] | None = None  # With an `id`, a `machine`, `since` and `until`.
    version: int = _VERSION

    @property
    def current(self) -> dict[str, Any] | None:
        return self.snapshots[0] if self.snapshots else None

    def paths(self) -> set[str]:
        return {file["path"] for each in self.snapshots for file in each["files"].values()}


def read_manifest(bucket: Bucket) -> Manifest:
    for _ in range(_TRIES):
        if not (paths := sorted(bucket.times("manifests"))):
            return Manifest()
        if (data := bucket.read(paths[-1])) is not None:  # Or a later one has replaced it.
            return _decoded(data, f"{bucket.url.rstrip('/')}/{paths[-1]}")
    raise SetupError(f"STATE_URL {bucket.url} lists a manifest that it does not have")


def _decoded(data: bytes, place: str) -> Manifest:
    try:
        said = json.loads(data)
        if said["version"] > _VERSION:
            raise SetupError(f"{place} was written by a newer release of crawlproj")
        manifest = Manifest(**said)
        times = (manifest.lease[name] for name in ("since", "until")) if manifest.lease else ()
        numbers_fit = type(manifest.number) is int and all(type(t) in (int, float) for t in times)
        if not numbers_fit or not all(type(path) is str for path in manifest.paths()):
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SetupError(f"{place} is damaged. Delete it, to go back to the one before.") from None
    return manifest


def write_manifest(bucket: Bucket, manifest: Manifest) -> bool:
    """Return False if another writer was first."""
    path = f"manifests/{manifest.number:012}.json"
    if not bucket.create(path, json.dumps(asdict(manifest), indent=1).encode()):
        return False
    # A writer that has slept through many manifests may find its number free again.
    paths = sorted(bucket.times("manifests"))
    if path not in paths[-_KEPT_MANIFESTS // 2 :]:
        bucket.delete([path])
        return False
    bucket.delete(paths[:-_KEPT_MANIFESTS])
    return True


def delete_old_snapshots(bucket: Bucket, earlier: Manifest, now: Manifest) -> None:
    unused = {path: at for path, at in bucket.times("snapshots").items() if path not in now.paths()}
    dropped, long_ago = earlier.paths(), time.time() - _ORPHAN_SECS
    bucket.delete([path for path, at in unused.items() if path in dropped or at < long_ago])
