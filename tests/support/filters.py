"""Fills a duplicate filter in Redis without a crawl."""


async def pusher(server, name, layers):
    """Join a crawl as a worker that takes no requests.

    Gives a function that pushes digests, and returns how many of them the filter skipped.
    """
    crawl = await server.join([name], layers, "")
    worker = {"crawl": crawl["id"], "name": name, "held": [], "want": 0, "state": 0}

    async def push(digests):
        # They all queue the same request, so that only the filter takes memory.
        outbox = [("push", digest, "same 0 x") for digest in digests]
        skipped = 0
        for start in range(0, len(outbox), 500):
            _, _, _, _, filtered, *_ = await server.exchange(worker, outbox[start : start + 500])
            skipped += filtered
        return skipped

    return push
