import json
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.items import Movie
from crawlproj.parsing.movies import parse_movie
from tests.support.fuzz import seeded

URL = "http://films.invalid/i/1.html"
# Real pages have far more text than a test's few labels, and the encoding is detected from it.
FOOTER = (
    "<p>版权所有</p><!--"
    + "这是一个用来测试的电影网站，我们每天都会更新最新的影片介绍。" * 10
    + "-->"
)


def parse(content):
    html = f"<meta charset=gb2312><title>纸鲸_影院</title><body>{content}{FOOTER}"
    return parse_movie(html.encode("gb18030"), URL)


def film(*lines):
    return parse('<div id="Zoom">◎片　　名　纸鲸<br>' + "<br>".join(lines) + "</div>")


@pytest.mark.parametrize("line", ["{}<br />", "<p>{}</p>", "<div><b>{}</b></div>", "<li>{}</li>"])
def test_reads_every_field_however_lines_break(line):
    lines = [
        "◎译　　名　Paper Whale, The / 纸鲸魅影(港/台)",
        "◎片　　名　纸<font>鲸</font>",
        "◎年　　代　2019年",
        "◎产　　地　雾港国/云上群岛",
        "◎类　　别　动画 / 冒险",
        "◎语　　言　云语",
        "◎字　　幕　中文",
        "◎IMDb评分&nbsp; 5.4/10 from 13,674 users",
        "◎豆瓣评分　7/10 from 12 users",
        "◎导　　演　铜壶&middot;慢吞吞\n    Kettle\n    Slowpoke",
        "◎编　　剧　青苔\n   博士",
        "◎主　　演　囧脸猫 Awkward Cat",
        "　　　　　　小玥兔",
        "◎简　　介",
        "　　第一段。",
        "　　第二段。<script>advert()</script>",
    ]
    assert parse(f'<div id="Zoom">{"".join(map(line.format, lines))}</div>') == Movie(
        url=URL,
        page_title="纸鲸_影院",
        titles=["纸鲸"],
        translated_titles=["Paper Whale, The", "纸鲸魅影(港/台)"],
        year=2019,
        regions=["雾港国", "云上群岛"],
        genres=["动画", "冒险"],
        languages=["云语"],
        directors=["铜壶·慢吞吞 Kettle Slowpoke"],
        writers=["青苔博士"],
        actors=["囧脸猫 Awkward Cat", "小玥兔"],
        imdb_rating=5.4,
        imdb_votes=13674,
        douban_rating=7.0,
        douban_votes=12,
        synopsis="第一段。\n第二段。",
    )


def test_what_is_missing_is_none_or_empty():
    movie = film("◎年　　代", "◎导　　演　N/A", "◎简　　介")
    assert movie == Movie(url=URL, page_title="纸鲸_影院", titles=["纸鲸"])


@pytest.mark.parametrize(
    "label",
    [
        *("◎片 名：", "◎片&nbsp;　 名&nbsp;", "◎ 片名", "【片 名】：", "【片　　名】"),
        *("[剧 名]:", "◎【片名】", "片　　名：", "◎英 文 名　"),
    ],
)
def test_label_styles(label):
    assert parse(f'<div id="Zoom">{label}纸鲸</div>').titles == ["纸鲸"]


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("◎国　　家　雾港国", "regions", ["雾港国"]),
        ("◎地　　区　雾港国 云上群岛", "regions", ["雾港国", "云上群岛"]),
        ("◎国家/地区　雾港国", "regions", ["雾港国"]),
        ("[类 型]: 剧情，爱情|爱情", "genres", ["剧情", "爱情"]),
        ("◎类　　别<br>剧情<br>爱情", "genres", ["剧情", "爱情"]),
        ("◎译名 甲/<br>　　乙（港／台）", "translated_titles", ["甲", "乙（港／台）"]),
        ("◎译名 甲(港/乙<br>◎又名 丙", "translated_titles", ["甲(港", "乙", "丙"]),
        ("◎译名 [REC]", "translated_titles", ["[REC]"]),
        ("[首 播]: 2015-03-01", "year", 2015),
        ("◎上映日期 2018-01-19<br>◎年代 2017", "year", 2017),
        ("◎语言 云语◎字幕 中文◎年代 2001", "languages", ["云语"]),
        ("【语言】云语【字幕】中文", "languages", ["云语"]),
        ("◎语言 云语<br>【压制组】 某某", "languages", ["云语"]),
        ("◎IMDb链接 http://films.invalid/tt1/10<br>◎IMDb评分 6/10", "imdb_rating", 6.0),
        ("◎片名 续集", "titles", ["纸鲸"]),
    ],
)
def test_values(line, field, expected):
    assert getattr(film(line), field) == expected


@pytest.mark.parametrize("label", ["◎IMDb评分", "◎IMDB评分", "◎IMBD评分", "◎imdb 评分："])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5.4/10 from 13,674 users", (5.4, 13674)),
        ("6.4/10 (21 votes)", (6.4, 21)),
        ("5,8/10 from 2 262 users", (5.8, 2262)),
        ("7.1/10 213 votes", (7.1, 213)),
        ("10/10 from 1,234,567 users", (10.0, 1234567)),
        ("8.1分 (300人评价)", (8.1, 300)),
        ("7.5", (7.5, None)),
        ("Not yet Rated", (None, None)),
        ("(awaiting 5 votes)", (None, None)),
        ("0/10 from 0 users", (None, None)),
        ("/10 from 12 users", (None, None)),
        ("64/10", (None, None)),
    ],
)
def test_ratings(label, text, expected):
    movie = film(f"{label} {text}")
    assert (movie.imdb_rating, movie.imdb_votes) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("纸船 / 风筝", ["纸船", "风筝"]),
        ("纸船，风筝、青苔,云朵", ["纸船", "风筝", "青苔", "云朵"]),
        ("纸船 风筝 青苔", ["纸船", "风筝", "青苔"]),
        ("纸船 Paper Boat 风筝 Kite", ["纸船 Paper Boat", "风筝 Kite"]),
        ("纸船 Boat, Jr./Kite 风筝", ["纸船 Boat, Jr.", "Kite 风筝"]),
        ("纸　船", ["纸 船"]),
        ("纸船 Boat ....船长/大副<br>风筝 Kite ……水手", ["纸船 Boat", "风筝 Kite"]),
        ("纸船 Boat 船长<br>风筝 饰 水手", ["纸船 Boat", "风筝"]),
        ("纸船(饰 船长)/风筝（配音）/更多...", ["纸船", "风筝"]),
    ],
)
def test_people(text, expected):
    movie = film(f"◎导　　演　{text}", f"◎主　　演　{text}")
    assert movie.directors == movie.actors == expected


@pytest.mark.parametrize(
    "ending",
    [
        *("◎获奖情况", "获奖记录", "花絮", "幕后制作：", "◎影片截图", "【剧照】", "◎别的东西"),
        *("【下载地址】", "迅雷下载地址", "下载地址2：点击进入", "磁力链点击 纸鲸.mkv"),
        *("ftp://user:pw@files.invalid/纸鲸.mkv", "magnet:?xt=urn:btih:00", "ed2k://|file|x|/"),
        *("thunder://QUFm", "</div><div>"),
    ],
)
def test_where_a_synopsis_ends(ending):
    assert film("◎简　　介", "故事。", ending, "别的。").synopsis == "故事。"


def test_a_synopsis_may_use_the_words_of_labels():
    lines = ["【独家】一个故事。", "导演找到了获奖的剧本。", "他下载了一份地图。"]
    assert film("◎简　　介", *lines).synopsis == "\n".join(lines)


def test_labels_and_values_in_the_cells_of_a_table():
    movie = parse("<table><tr><td>◎片名<td>纸鲸<tr><td>◎导演<td>纸船<td>风筝</table>◎字幕")
    assert (movie.titles, movie.directors) == (["纸鲸"], ["纸船", "风筝"])


def test_a_write_up_without_the_usual_container():
    assert parse("<p>◎片名 纸鲸</p><p>◎年代 2019</p>").year == 2019


@pytest.mark.parametrize(
    "content",
    [
        "",
        '<div id="Zoom">本站公告</div><p>◎片名 推荐影片</p>',
        '<div id="Zoom">游戏名称：蜗牛赛跑<br>类型：竞速<br>简介：很慢。</div>',
        "<p>◎片名 甲 ◎年代 2019</p><p>◎片名 乙 ◎年代 2020</p>",
    ],
)
def test_a_page_without_a_film(content):
    assert parse(content) is None


WORDS = [
    *("◎译名", "◎主演", "◎简介", "【类型】", "◎豆瓣评分", "◎年代", "<br>", "<p>", "</p>", "<a>"),
    *("　", " ", "/", "(", ")", "，", "甲乙", "Kite", "7.5", "/10", "2019", "....", "\n", "&"),
    *("ftp://files.invalid/a.mkv", "magnet:?xt=urn:btih:00", "thunder://QUFm"),
]


@seeded
@given(st.lists(st.sampled_from(WORDS), max_size=30))
def test_any_write_up_gives_tidy_values_without_links(words):
    movie = film("◎字幕", "".join(words))
    assert movie.titles == ["纸鲸"]
    for text in [*movie.translated_titles, *movie.actors, *movie.genres, movie.synopsis or "-"]:
        assert text == text.strip() != ""
        assert not any(mark in text for mark in ("://", "magnet:", "files.invalid", "◎"))


@seeded
@given(st.binary())
def test_random_bytes_are_no_film(junk):
    assert parse_movie(FOOTER.encode("gbk") + junk, URL) is None


def test_recorded_detail_pages(recorded):
    expected = json.loads((recorded / "movies/expected.json").read_text("utf-8"))
    assert expected
    for name, values in expected.items():
        movie = parse_movie((recorded / "movies/detail" / name).read_bytes(), URL)
        if values is None:
            assert movie is None
            continue
        assert movie.synopsis.startswith(values.pop("synopsis_starts"))
        assert not any(word in movie.synopsis for word in ("下载", "花絮", "提名"))
        assert {field: asdict(movie)[field] for field in values} == values


def test_recorded_list_pages_are_no_films(recorded):
    pages = (recorded / "movies/list").iterdir()
    assert [parse_movie(page.read_bytes(), URL) for page in pages] == [None] * 5


def test_a_broken_byte_costs_a_recorded_film_none_of_its_people(recorded):
    for path in (recorded / "movies/detail").iterdir():
        page = path.read_bytes()
        whole, broken = (
            parse_movie(p, URL) for p in (page, page.replace(b"</title>", b"\xff</title>"))
        )
        assert (whole and whole.actors) == (broken and broken.actors)


@pytest.mark.parametrize(
    ("write_up", "titles", "synopsis"),
    [
        ("◎标　　题　远山<br>◎年　　代　2021<br>◎简　　介<br>一句话。", ["远山"], "一句话。"),
        ("◎标题 副题<br>◎片名 远山", ["远山"], None),
        ("●片　　名 远山<br>●简　　介 一句话。<br>●剧情很好。", ["远山"], "一句话。\n●剧情很好。"),
        (
            '◎片名 远山<br>◎简介<br>一句话。<p><a href="jianpian://x">第1集</a>',
            ["远山"],
            "一句话。",
        ),
        (
            '◎片名 远山<br>◎简介<br>一句话。<ul class="player_list"><li>高清</ul>',
            ["远山"],
            "一句话。",
        ),
    ],
)
def test_other_labels_and_players(write_up, titles, synopsis):
    movie = parse_movie(f'<meta charset=utf-8><div id="Zoom">{write_up}</div>'.encode(), "u")
    assert (movie.titles, movie.synopsis) == (titles, synopsis)
