import io
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pyarrow import parquet

from crawlproj.run import parquet as ours
from tests.support.site import country_routes


def test_a_crawl_gives_real_types_and_lists(project, site):
    site.routes = country_routes(2)
    project.crawl("countries", site, "-O", "rows.parquet")
    table = parquet.read_table(project.folder / "rows.parquet")
    assert table["population"].to_pylist() == [1000, 1000]
    assert table["neighbours"].to_pylist() == [[], []]
    assert "-O replaces" in project.crawl("countries", site, "-o", "rows.parquet", code=1).err


NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize(
    ("given", "read"),
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([[], ["a"], ("b", "c")], [[], ["a"], ["b", "c"]]),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([NOON, None], [NOON, None]),
        ([Decimal("1.5"), Decimal("20.25")], [Decimal("1.5"), Decimal("20.25")]),
        ([7, "007"], ["7", "007"]),
        ([True, 2.5], ["True", "2.5"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**70], [str(2**70)]),
        ([date(2026, 1, 1), NOON], ["2026-01-01", str(NOON)]),
        ([{}, UUID(int=1), "\ud83d"], ["{}", str(UUID(int=1)), "\\ud83d"]),
        ([[True, 2.5]], ["[true, 2.5]"]),
        ([NOON.replace(tzinfo=None), NOON], ["2026-01-01 12:00:00", str(NOON)]),
        ([{}], ["{}"]),
        ([], []),
    ],
)
def test_no_value_is_changed_to_fit_a_column(monkeypatch, batch, given, read):
    monkeypatch.setattr(ours, "_BATCH", batch)
    exporter = ours.ParquetExporter(file := io.BytesIO())
    for value in given:
        exporter.export_item({"value": value})
    exporter.finish_exporting()
    rows = parquet.read_table(io.BytesIO(file.getvalue())).to_pylist()
    assert [row["value"] for row in rows] == read
