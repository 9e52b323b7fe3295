"""The `crawlproj` command: Scrapy's commands with this project's settings, in any folder."""

import os
import sys

from crawlproj import __version__


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        sys.stdout.write(f"crawlproj {__version__}\n")
        return
    from scrapy.cmdline import execute

    os.environ.setdefault("SCRAPY_SETTINGS_MODULE", "crawlproj.settings")
    execute()


if __name__ == "__main__":
    main()
