"""Turns the ways in which a command can end into a message and an exit code."""

import io
import sys
from collections.abc import Callable

from scrapy.settings import BaseSettings

from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cli.summary import drop_output, report_error
from crawlproj.run.state import carried_state, fetch_state
from crawlproj.utils.errors import SetupError

_CLOSED_PIPE = 141  # As a shell reports SIGPIPE.


def exit_code_with_state(
    settings: BaseSettings,
    work: Callable[[], int],
    report: Callable[[Exception | str], int] = report_error,
    *,
    writes: bool = False,
    is_verdict: bool = False,
) -> int:
    """For a command that reads the record of runs or the cache, which STATE_URL may hold."""

    def with_state() -> int:
        if writes:
            with carried_state(settings):
                return work()
        fetch_state(settings)
        return work()

    return exit_code_of(with_state, report, is_verdict=is_verdict)


def exit_code_of(
    work: Callable[[], int],
    report: Callable[[Exception | str], int] = report_error,
    *,
    is_verdict: bool = False,
) -> int:
    """With `is_verdict`, 0 says that all is well, which work that is cut short can't say."""
    code = _CLOSED_PIPE if is_verdict else 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = work()
        sys.stdout.flush()
    except CacheDamaged as error:
        return report(f"The cache is damaged: {error}. Run: scrapy cache verify --repair")
    except (SetupError, CacheError) as error:
        return report(error)
    except KeyboardInterrupt:
        return report("Interrupted.")
    except BrokenPipeError:
        drop_output()
    return code
