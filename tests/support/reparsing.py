"""Runs `scrapy reparse`, and edits the country parser."""

EDITED = """
from crawlproj.spiders.countries import CountriesSpider as _Countries

class Edited(_Countries):
    name = "edited"
    independent_pages = {}

    def parse_page(self, response):
        for item in super().parse_page(response):
{}
            yield item
"""


def edit_parser(project, *lines, independent=False):
    project.spiders(EDITED.format(independent, "\n".join(" " * 12 + line for line in lines)))


def reparse(project, *arguments, code=0, **settings):
    result = project.run("reparse", *arguments, **settings)
    assert (result.code, "Traceback" in result.err) == (code, False), result.err
    return result


def items(project, command, *arguments, code=0, **settings):
    """The items of a crawl or a reparse, in a fixed order. `project.last` has the rest."""
    project.last = project.run(command, *arguments, "-O", "items.jsonl", **settings)
    assert project.last.code == code, project.last.err
    return sorted(project.lines("items.jsonl"), key=str)


def was_a_replay(result):
    return "httpcache/hit" in result.stats
