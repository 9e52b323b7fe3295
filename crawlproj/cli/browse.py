"""Starts the web page, and says where it is."""

import argparse
import asyncio
import signal
import threading
import webbrowser
from contextlib import suppress

from scrapy.settings import Settings
from scrapy.utils.conf import arglist_to_dict

from crawlproj.browse.pool import Pool
from crawlproj.browse.server import serving
from crawlproj.cache import config
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.stores import make_store
from crawlproj.utils.terminal import say


def browse(settings: Settings, opts: argparse.Namespace) -> int:
    # A wrong setting ends the command. A server that is away may be back for the next view.
    make_store(config.cache_url(ProjectCache(settings, opts.spider).settings))
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(opts))
    return 0


async def _serve(opts: argparse.Namespace) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    # These end it in order, as Ctrl-C does, or a process in a long search would be left behind.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(number := signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(ended.set))
    async with (
        Pool(arglist_to_dict(opts.set), opts.spider) as pool,
        serving(pool, opts.port) as address,
    ):
        print(address, flush=True)
        say("The runs and the cache are at that address, until you press Ctrl-C.")
        if not opts.no_open:  # A browser in the terminal returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        await ended.wait()
