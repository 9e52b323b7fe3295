"""The scenarios. Each is given a trial and a variant, and returns how many faults it caused."""

from tests.soak.faults import damage, disks, kills, servers, sites, state, tripped
from tests.soak.trial import BACKENDS

_ON_EVERY_BACKEND = (
    kills.kill_a_crawl,
    kills.kill_workers,
    kills.share_a_cache,
    tripped.kill_adding_a_version,
    tripped.kill_an_upgrade,
    tripped.kill_a_recompression,
    tripped.kill_recording_a_run,
    tripped.kill_writing_exchanges,
    damage.damage_entries_and_dictionaries,
    damage.damage_versions,
    disks.fill_the_outputs_disk,
    sites.cut_connections,
    sites.have_bad_days,
)
_ON_LOCAL_BACKENDS = (damage.damage_files, disks.fill_the_caches_disk, disks.limit_file_sizes)
SCENARIOS = [
    *((scenario, backend) for scenario in _ON_EVERY_BACKEND for backend in BACKENDS),
    *((scenario, backend) for scenario in _ON_LOCAL_BACKENDS for backend in BACKENDS[:2]),
    (tripped.kill_migrating_the_record, "sqlite"),
    (tripped.kill_delivering_held_items, "sqlite"),
    *((state.kill_carrying_the_state, where) for where in ("file", "s3")),
    *((state.upset_the_bucket, fault) for fault in ("killed", "frozen")),
    *(
        (servers.upset_a_server, f"{server} {fault}")
        for server in ("mongodb", "mysql", "redis")
        for fault in ("stopped", "killed", "frozen")
    ),
]
