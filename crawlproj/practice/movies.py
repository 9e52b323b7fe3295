"""The movie section: GBK pages that declare gb2312, laid out as the dytt8 family of sites is."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from crawlproj.practice import MOVIES_PATH
from crawlproj.practice.films import FILMS, Film

FOLDER = "/html/gndy/dyzz/"
NOTICE_PATH = f"{FOLDER}20240101/1000.html"
GAME_LIST_PATH = "/html/game/index.html"
GAME_PATH = "/html/game/jingdianyouxifabu/20240105/900.html"
PER_LIST = 12


class _Style(NamedTuple):
    """How one of the site's imaginary editors writes a film up."""

    label: str
    padding: str
    line: str
    separator: str
    imdb: str
    rating: Callable[[float, int], str]


def _english(rating: float, votes: int) -> str:
    return f"{rating}/10 from {votes:,} users"


def _bracketed(rating: float, votes: int) -> str:
    return f"{rating}/10 ({votes} votes)"


def _continental(rating: float, votes: int) -> str:
    return _english(rating, votes).replace(",", " ").replace(".", ",")


_STYLES = [
    _Style("◎{}\u3000", "\u3000\u3000", "{}<br />", "/", "IMDb评分", _english),
    _Style("◎{}：", "&nbsp; ", "<p>{}</p>\n", "，", "IMDB评分", _bracketed),
    _Style("【{}】：", " \u3000", "<div>{}</div>\n", " / ", "IMBD评分", _continental),
    _Style("[{}]: ", " ", "{}<br>\n", "/", "IMDb评分", _english),
]


def movie_page(path: str) -> bytes | None:
    """The page at `path`, or None if there is none."""
    return _pages().get(path)


@cache
def _pages() -> dict[str, bytes]:
    pages = {film.path: _detail(film, _STYLES[n % len(_STYLES)]) for n, film in enumerate(FILMS)}
    entries = [(film.path, _headline(film)) for film in FILMS] + [(NOTICE_PATH, "本站公告")]
    lists = [entries[start : start + PER_LIST] for start in range(0, len(entries), PER_LIST)]
    for number, listed in enumerate(lists, 1):
        pages[FOLDER + _list_name(number)] = _list(listed, number, len(lists))
    pages[NOTICE_PATH] = _page("本站公告", '<div id="Zoom"><p>这一页没有影片。</p></div>')
    pages[GAME_LIST_PATH] = _page("游戏", f'<a href="{GAME_PATH}">蜗牛赛跑</a>')
    # Labelled like a film, so that a crawler that strays here finds the proof in its rows.
    game = '<div id="Zoom">◎片\u3000\u3000名\u3000蜗牛赛跑<br>◎类\u3000\u3000别\u3000游戏</div>'
    pages[GAME_PATH] = _page("蜗牛赛跑", game)
    return pages


def _list_name(number: int) -> str:
    return "index.html" if number == 1 else f"list_23_{number}.html"


def _list(entries: list[tuple[str, str]], number: int, total: int) -> bytes:
    items = "".join(f'<li><a href="{path}">{text}</a></li>\n' for path, text in entries)
    steps = [(number - 1, "上一页"), (number + 1, "下一页")]
    links = " ".join(f"<a href='{_list_name(n)}'>{text}</a>" for n, text in steps if 0 < n <= total)
    return _page(f"最新电影 第{number}页", f"<ul>\n{items}</ul>\n<p>{links}</p>")


def _headline(film: Film) -> str:
    return f"{film.year}年{''.join(film.genres)}《{film.title}》"


def _detail(film: Film, style: _Style) -> bytes:
    def label(name: str) -> str:
        return style.label.format(style.padding.join(name) if len(name) == 2 else name)

    def rating(votes: int) -> str:
        return "Not yet Rated" if film.rating is None else style.rating(film.rating, votes)

    lines = [
        label("译名") + film.english_title,
        label("片名") + film.title,
        label("年代") + str(film.year),
        label("产地") + film.region,
        label("类别") + "/".join(film.genres),
        label("语言") + film.language,
        label(style.imdb) + rating(film.votes),
        label("豆瓣评分") + rating(film.votes * 2),
        label("片长") + "90分钟",
        label("导演") + style.separator.join(film.directors),
        label("编剧") + film.writer,
        label("主演") + film.actors[0],
        # The source is wrapped in the middle of these names, which a browser shows as a space.
        *("\u3000" * 6 + actor.replace(" ", "\n    ", 1) for actor in film.actors[1:]),
        label("简介"),
        "\u3000\u3000" + film.story,
        label("获奖情况"),
        "\u3000\u3000虚构电影节 最佳想象奖",
        "【下载地址】",
        '<a href="ftp://downloads.invalid/none.mkv">ftp://downloads.invalid/none.mkv</a>',
    ]
    text = "".join(style.line.format(line) for line in lines).replace("·", "&middot;")
    return _page(_headline(film), f'<div id="Zoom">\n{text}\n</div>')


def _page(title: str, content: str) -> bytes:
    return f"""<!DOCTYPE html>
<html lang="zh">
<head>
<meta http-equiv="Content-Type" content="text/html; charset=gb2312">
<title>{title}_练习影院</title>
<link rel="icon" href="data:,">
</head>
<body>
<p><a href="{MOVIES_PATH}">最新电影</a> | <a href="{GAME_LIST_PATH}">游戏</a></p>
<h1>{title}</h1>
{content}
<hr>
<p>本站的影片、人物和评分均为虚构。Every film, name and rating here is invented.</p>
</body>
</html>
""".encode("gbk")
