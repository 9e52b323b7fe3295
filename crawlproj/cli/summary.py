"""Prints how a run went, or passes that on to the process that started this worker."""

import json
from dataclasses import asdict, dataclass

from crawlproj.run.summary import Summary
from crawlproj.utils.terminal import say
from crawlproj.utils.text import redact
from crawlproj.utils.workers import tell_parent, this_worker


@dataclass(frozen=True)
class Reporter:
    as_json: bool = False
    fails_on_stale: bool = False

    def report(self, summary: Summary, seconds: float) -> int:
        """Return the exit code."""
        if this_worker():
            tell_parent(summary.to_json())
            return summary.exit_code
        if self.fails_on_stale and summary.counts["stale"]:
            summary.errors.append(
                "Old copies stood in for a failing site, and --fail-on stale is given."
            )
        say(summary.text(seconds))
        if self.as_json:
            more = {"seconds": round(seconds, 3), "exit_code": summary.exit_code}
            print(json.dumps(asdict(summary) | more))
        return summary.exit_code

    def refuse(self, name: str, error: Exception | str) -> int:
        """Report a crawl that could not start."""
        if self.as_json and not this_worker():
            summary = Summary(name, errors=[redact(str(error))])
            print(json.dumps(asdict(summary) | {"seconds": 0, "exit_code": 1}))
        return report_error(error)


def report_error(error: Exception | str) -> int:
    if this_worker():
        tell_parent(Summary("", errors=[str(error)]).to_json())
    else:
        say(f"Error: {error}")
    return 1
