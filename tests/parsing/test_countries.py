import csv
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.items import Country
from crawlproj.parsing.countries import parse_country
from tests.support.fuzz import seeded

URL = "http://atlas.invalid/view/Erewhon-1"


def table(**cells):
    rows = "".join(
        f'<tr id="places_{row}__row"><td class="w2p_fl">Label</td><td class="w2p_fw">{html}</td>'
        "<td>Comment</td></tr>"
        for row, html in cells.items()
    )
    return f"<table>{rows}</table>".encode()


def test_reads_numbers_lists_and_text():
    page = table(
        area="1,234,567 square kilometres",
        population="8,900",
        iso="NA",
        country=" Erewhon &amp; Côte ",
        continent='<a href="/continent/NA">NA</a>',
        phone="+1-684",
        postal_code_regex=r"^(\d{5})$",
        languages="en-NA,af,",
        neighbours="<div><a>ZA </a><a>BW </a></div>",
    )
    assert parse_country(page, URL) == Country(
        area=1234567,
        population=8900,
        iso="NA",
        country="Erewhon & Côte",
        continent="NA",
        phone="+1-684",
        postal_code_regex=r"^(\d{5})$",
        languages=["en-NA", "af"],
        neighbours=["ZA", "BW"],
        url=URL,
    )


def test_zero_is_a_number_and_an_empty_cell_is_nothing():
    page = table(area="0 square kilometres", population="", capital=" ", neighbours="<a> </a>")
    assert parse_country(page, URL) == Country(area=0, url=URL)


def test_reads_the_row_that_the_2019_edition_renamed():
    assert parse_country(table(country_or_district="Erewhon"), URL).country == "Erewhon"


def test_other_rows_and_a_second_table_stay_out_of_the_values():
    page = table(iso="ER", motto="Onward") + table(iso="XX")
    assert parse_country(page, URL) == Country(iso="ER", url=URL)


def test_reads_the_encoding_that_it_is_given():
    page = table(capital="Москва").decode().encode("cp1251")
    assert parse_country(page, URL, "cp1251").capital == "Москва"


@pytest.mark.parametrize("page", [b"", b"<p>Log in", table(motto="Onward"), table(iso="")])
def test_a_page_without_facts_is_no_country(page):
    assert parse_country(page, URL) is None


@pytest.mark.parametrize("text", ["many", "1.5", "12,34", "-3", "3 million", "9" * 30])
@pytest.mark.parametrize("field", ["area", "population"])
def test_a_bad_number_is_named(field, text):
    with pytest.raises(ValueError, match=f"{field} .*{text}"):
        parse_country(table(**{field: text}), URL)


@seeded
@given(st.integers(0, 10**15), st.binary())
def test_junk_after_the_table_changes_nothing(number, junk):
    page = table(population=f"{number:,}") + junk
    assert parse_country(page, URL) == Country(population=number, url=URL)


def displayed(row):
    values = {field: text.strip() or None for field, text in row.items()}
    for field in ("area", "population"):
        values[field] = int(row[field].split()[0].replace(",", ""))
    values["languages"] = [code for code in row["languages"].split(",") if code]
    values["neighbours"] = row["neighbours"].split()
    return values | {"url": URL}


def test_every_recorded_country(recorded):
    with (recorded / "countries/expected-2017.csv").open(encoding="utf-8") as file:
        expected = {row["iso"]: displayed(row) for row in csv.DictReader(file)}
    pages = (recorded / "countries/site-2017/places/default/view").iterdir()
    countries = [parse_country(page.read_bytes(), URL) for page in pages]
    assert len(countries) == 252
    assert {country.iso: asdict(country) for country in countries} == expected


def test_the_other_recorded_editions(recorded):
    pages = sorted((recorded / "countries").glob("edition-*/view-*"))
    countries = [parse_country(page.read_bytes(), URL) for page in pages]
    assert [country.country for country in countries] == [p.stem.split("-")[1] for p in pages]
    assert [country.iso for country in countries] == ["AL", "AQ", "BN", "KH"]
