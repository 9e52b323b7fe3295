import pytest


@pytest.fixture
def emit(project):
    """Defines the spider `things`, which yields the items that a Python expression gives."""

    def define(expression, key="id"):
        project.spiders(f"""
            import dataclasses, datetime, decimal
            import attrs

            @dataclasses.dataclass
            class Data:
                id: int
                data: object = None

            @attrs.define
            class Attrs:
                id: int
                attrs: object = None

            class Classic(scrapy.Item):
                id = scrapy.Field()
                unset = scrapy.Field()

            class Things(scrapy.Spider):
                name = "things"
                item_key = {key!r}
                start_urls = ["data:,"]

                def parse(self, response):
                    yield from {expression}
        """)

    return define
