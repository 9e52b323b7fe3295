"""Sites that cut connections, or show something else for a day."""

from dataclasses import replace

from tests.support.site import Reply, redirect

NOTICE = "<title>Maintenance</title>"


def cut_connections(trial, backend):
    trial.begin(backend, countries=40, delay=0)
    routes = trial.site.server.routes
    for path in trial.chance.sample(sorted(routes), 4):  # Three cuts in a row outlast the retries.
        routes[path] = [
            *[replace(routes[path], cut=True)] * trial.chance.randint(1, 3),
            routes[path],
        ]
    for _ in range(2):
        trial.end(trial.start(), must_succeed=False)
    trial.end(trial.start(RETRY_TIMES=3), must_succeed=True)
    return 4


def have_bad_days(trial, backend):
    """Whatever the site shows, the good CSV stays whole, and no run reports a false change."""
    trial.begin(backend, countries=48, delay=0)
    workers = trial.chance.choice([[], [], ["--workers", 2]])
    if workers:
        trial.use_redis()
    trial.finish(*workers)
    good, csv = trial.site.today, trial.project.rows("checked.csv")
    for _ in range(3):
        trial.site.show(*_spoiled(trial.site, trial.chance))
        result = trial.end(trial.start(*workers, HTTPCACHE_REFRESH=True), must_succeed=False)
        assert result.code and "is suspect" in result.err, result.err
        assert trial.project.rows("checked.csv") == csv
        trial.site.show(good.replies, good.rows)
        assert "0 added, 0 changed, 0 gone" in trial.finish(*workers).err
    return 3


def _spoiled(site, chance):
    """Today's replies and rows, with several indexes replaced, or most countries' names gone."""
    replies, rows = dict(site.today.replies), dict(site.today.rows)
    if reply := chance.choice([NOTICE, Reply("", 404), redirect("/soon"), None]):
        indexes = [path for path in replies if "/index/" in path]
        for path in chance.sample(indexes, chance.randint(2, 6)):
            replies[path] = site.page(path, reply) if reply is NOTICE else reply
        replies["/soon"] = site.page("/soon", NOTICE)
        return replies, rows
    for iso in chance.sample(sorted(rows), len(rows) * 7 // 12):
        path, rows[iso] = f"/view/{iso[1:]}", rows[iso] | {"country": None}
        text = replies[path].body[:-64].decode().replace("places_country", "x")
        replies[path] = site.page(path, text)
    return replies, rows
