"""How our own crawl responds to other backends, a larger site, a slow site and more workers."""

from argparse import Namespace
from collections import defaultdict
from statistics import median

from benchmarks.harness import check, measure, our_rows, ours, page_times, scratch, serving
from tests.support.services import Mongo, Mysql, Redis

LATENCY = 0.2


def backends(options: Namespace) -> None:
    with (
        serving(options.site, options.countries) as url,
        scratch() as folder,
        Mongo(folder / "mongo") as mongo,
        Mysql(folder / "mysql") as mysql,
    ):
        caches = {
            "sqlite": "",
            "file": "file:///./pages",
            "mongodb": mongo.url(),
            "mysql": mysql.url(),
        }
        ours(folder, url)
        expected = our_rows(folder)
        for cache in filter(None, caches.values()):
            measure(folder, "crawlproj", "cache", "copy", cache)
        seconds = defaultdict(list)
        for _ in range(options.rounds):
            for name, cache in caches.items():
                # A delay that no run could afford proves that every page is a hit.
                replay = ours(folder, url, HTTPCACHE_URL=cache, DOWNLOAD_DELAY=3600)
                seconds[name].append(replay.seconds)
                check(our_rows(folder) == expected, f"{name} gave other rows")
    print("| Backend | Crawl from the cache | Against SQLite |\n| --- | --- | --- |")
    for name, values in seconds.items():
        ratio = median(values) / median(seconds["sqlite"])
        print(f"| {name} | {median(values):.1f} s | {ratio:.2f}× |")


def growth(options: Namespace) -> None:
    results = {}
    for countries in (options.countries, options.countries * 10):
        with serving(options.site, countries) as url, scratch() as folder:
            works = {"First crawl": "crawl", "Crawl from the cache": "crawl", "reparse": "reparse"}
            results[countries] = {title: ours(folder, url, work) for title, work in works.items()}
            check(len(our_rows(folder)) == countries, "rows are missing")
    (few, small), (many, large) = results.items()
    print(f"| Work | Each country, of {few:,} | Of {many:,} | Ratio | Peak memory at each |")
    print("| --- | --- | --- | --- | --- |")
    for title in small:
        before, after = small[title].seconds / few * 1000, large[title].seconds / many * 1000
        memory = f"{small[title].peak_mb:.0f} MB, {large[title].peak_mb:.0f} MB"
        print(f"| {title} | {before:.2f} ms | {after:.2f} ms | {after / before:.2f}× | {memory} |")


def latency(options: Namespace) -> None:
    print("| Workers | Requests at once, each | Pages a second | Of the ideal |")
    print("| --- | --- | --- | --- |")
    with scratch() as folder, Redis(folder / "redis") as redis:
        for workers, at_once in ((0, 1), (0, 10), (0, 30), (1, 10), (2, 10), (1, 30), (2, 30)):
            ideal, log = max(workers, 1) * at_once / LATENCY, folder / "site.log"
            settings = {
                "CONCURRENT_REQUESTS": at_once,
                "CONCURRENT_REQUESTS_PER_DOMAIN": at_once,
                "HTTPCACHE_URL": f"sqlite:///./{workers}-{at_once}.sqlite",
                "REDIS_URL": redis.url() if workers else "",
            }
            command = ["crawl", "--workers", workers] if workers else []
            countries = int(ideal * 20)
            with serving(options.site, countries, "--latency", LATENCY, "--log", log) as url:
                ours(folder, url, *command, **settings)
            check(len(our_rows(folder)) == countries, "rows are missing")
            # From the first country page on: until then there is too little to ask for at once.
            times = page_times(log)
            rate = (len(times) - 1) / (times[-1] - times[0])
            print(f"| {workers or 'no Redis'} | {at_once} | {rate:.1f} | {rate / ideal:.0%} |")
