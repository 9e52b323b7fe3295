"""Sets the process's clock to the time of the run that it replays."""

from collections.abc import Mapping

from scrapy.settings import BaseSettings

from crawlproj.cache.exchanges.choice import choose
from crawlproj.cache.exchanges.log import read_log
from crawlproj.utils import clock
from crawlproj.utils.settings import read_as_of


def set_clock(settings: BaseSettings, spider: str, arguments: Mapping[str, object] | None) -> None:
    """With None for `arguments`, any run will do. If none does, it shows the date asked for."""
    recordings = read_log(settings, lambda log: log.recordings(spider)) or []
    choice = choose(recordings, settings, arguments)
    if choice and (choice.fits or arguments is None):
        clock.set_back(choice.recording.first.started)
    elif (as_of := read_as_of(settings)) is not None:
        clock.set_back(as_of)
    elif clock.is_set_back():
        clock.set_back(clock.real_time())
