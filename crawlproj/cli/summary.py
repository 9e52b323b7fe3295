"""Prints how a run went, or passes that on to the process that started this one."""

import json
import os
import sys
from dataclasses import asdict, dataclass

from crawlproj.run.summary import Summary
from crawlproj.utils.terminal import say
from crawlproj.utils.text import redact
from crawlproj.utils.workers import tell_parent, this_worker


@dataclass(frozen=True)
class Reporter:
    as_json: bool = False

    def report(self, summary: Summary, seconds: float) -> int:
        """Return the exit code."""
        if this_worker():
            tell_parent(summary.to_json())
            return summary.exit_code
        say(summary.text(seconds))
        if self.as_json:
            print_json(summary, seconds)
        return summary.exit_code

    def refuse(self, name: str, error: Exception | str) -> int:
        """Report a crawl that could not start."""
        if self.as_json and not this_worker():
            print_json(Summary(name, errors=[redact(str(error))]), 0)
        return report_error(error)


def print_json(summary: Summary, seconds: float) -> None:
    more = {"seconds": round(seconds, 3), "exit_code": summary.exit_code}
    print_if_read(json.dumps(asdict(summary) | more))


def print_if_read(*lines: str) -> None:
    """A reader that has gone changes neither the work nor the exit code."""
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:
        drop_output()


def drop_output() -> None:
    """After a broken pipe, as with `| head`. Python would complain again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report_error(error: Exception | str) -> int:
    if this_worker():
        tell_parent(Summary("", errors=[str(error)]).to_json())
    else:
        say(f"Error: {error}")
    return 1
