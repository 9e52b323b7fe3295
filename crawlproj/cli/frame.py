"""Turns the ways in which a command can end into a message and an exit code."""

import io
import os
import sys
from collections.abc import Callable

from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.cli.summary import report_error
from crawlproj.utils.errors import SetupError


def exit_code_of(
    work: Callable[[], int], report: Callable[[Exception | str], int] = report_error
) -> int:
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
    except BrokenPipeError:  # As with `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code
