"""`scrapy genspider`, which never writes into an installed package."""

import argparse
from pathlib import Path

from scrapy.commands import genspider
from scrapy.utils.conf import closest_scrapy_cfg


class Command(genspider.Command):
    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        assert self.settings is not None
        project = closest_scrapy_cfg()
        is_inside = project and Path(__file__).parents[2] == Path(project).parent
        if is_inside or self.settings["NEWSPIDER_MODULE"] != "crawlproj.spiders":
            return super().run(args, opts)
        self.settings.set("NEWSPIDER_MODULE", "", "cmdline")
        super().run(args, opts)
        if len(args) == 2:
            print(f"To run it: crawlproj runspider {genspider.sanitize_module_name(args[0])}.py")
        return None
