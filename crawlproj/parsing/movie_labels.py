"""Sort the lines of a film's write-up under the labels that they follow."""

import re
from collections.abc import Iterable, Iterator

_NAMES = {
    "titles": "片名 剧名 原名 原片名 影片原名 影片名称 电影名称 英文名 英文片名 英文原名 外文名",
    "heading": "标题",  # The title, on pages that have no other.
    "translated_titles": "译名 中文名 中文片名 中文译名 中文名称 中文原名",
    "aliases": "又名 别名",
    "year": "年代 年份 出品年代 出品年份",
    "released": "上映日期 上映时间 上映 首播 首播日期 首播时间 发行时间",
    "regions": "国家 产地 地区 国家/地区 国家地区 制片国家/地区 制片国家 制片地区",
    "genres": "类别 类型 影片类型",
    "languages": "语言 对白语言",
    "directors": "导演",
    "writers": "编剧",
    "actors": "主演 演员 领衔主演 主要演员 演员表",
    "imdb": "IMDB评分 IMBD评分 IMDB",
    "douban": "豆瓣评分",
    "synopsis": "简介 剧情 剧情简介 剧情介绍 内容简介 内容介绍 影片简介 故事简介 故事梗概",
    # These are not collected, but they end the value above them even without a bullet.
    "": (
        "字幕 片长 集数 标签 文件格式 视频尺寸 文件大小 IMDB链接 豆瓣链接 电视台 播送 时间 制作 "
        "监制 制片人 音乐 摄影 官网 花絮 幕后花絮 幕后制作 幕后故事 幕后揭秘 一句话评论 影评 "
        "影片评价 获奖 获奖情况 获奖记录 获奖纪录 所获奖项 剧照 截图 影片截图 视频截图 海报 "
        "预告片 分集剧情 分集介绍 在线观看 在线播放"
    ),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}

# Labels are padded to one width with spaces. The longest comes first: 剧情简介 is not 剧情.
_KNOWN = "|".join(" ?".join(name) for name in sorted(_FIELDS, key=len, reverse=True))
_LABEL = re.compile(
    rf"(?:◎ ?(?P<bulleted>{_KNOWN})"
    rf"|[●◆★] ?(?P<spaced>{_KNOWN})(?= )"
    rf"|[◎●◆★]? ?[【\[] ?(?P<bracketed>{_KNOWN}) ?[:：]? ?[】\]]"
    rf"|[●◆★]? ?(?P<bare>{_KNOWN})(?= ?[:：]|$)) ?[:：]? ?",
    re.IGNORECASE | re.ASCII,
)
_OTHER_LABEL = re.compile(r"◎|[【\[][^】\]]{1,16}[】\]] ?(?:[:：]|$)")
_BRACKETED = re.compile(r"[【\[][^】\]]{1,16}[】\]]|●")
_BEFORE_LABEL = re.compile(rf"(?=◎)|(?<!◎)(?=【 ?(?:{_KNOWN}) ?】)", re.IGNORECASE | re.ASCII)

_LINK = re.compile(r"(?:[a-z0-9]{0,10}://|magnet:\?|pan\.baidu\.com)\S*", re.IGNORECASE | re.ASCII)
_DOWNLOAD = re.compile(
    r"[【\[] ?(?:迅雷|磁力|BT)? ?下 ?载|^(?:迅雷|磁力|电驴|网盘|点击|BT)下载|^磁力链"
    r"|(?:^|(?<= ))下载(?:地址|链接|方法)|(?:下载地址|下载链接|磁力链接?) ?[0-9]? ?[:：]"
    rf"|{_LINK.pattern}",
    re.IGNORECASE | re.ASCII,
)


def without_links(text: str) -> str:
    return " ".join(_LINK.sub(" ", text).split())


def sections(lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each labelled value as the name of its field and its lines. No line holds a link."""
    field, value = "", list[str]()
    for line in _one_label_each(lines):
        if heading := _heading(line, field):
            if field:
                yield field, value
            (field, line), value = heading, []
        if not field:
            continue
        download = _DOWNLOAD.search(line)
        if text := (line[: download.start()].rstrip(" (（[【:：") if download else line):
            value.append(text)
        if download:
            yield field, value
            field, value = "", []
    if field:
        yield field, value


def _one_label_each(lines: Iterable[str]) -> Iterator[str]:
    """Some pages run several labels together on one line."""
    for line in lines:
        parts = _BEFORE_LABEL.split(line) if "◎" in line or "【" in line else [line]
        yield from filter(None, map(str.strip, parts))


def _heading(line: str, current: str) -> tuple[str, str] | None:
    """The field that this line starts, which is "" for one we skip, and the rest of the line."""
    if match := _LABEL.match(line):
        name = (
            match["bulleted"] or match["spaced"] or match["bracketed"] or match["bare"]
        ).replace(" ", "")
        # Under 类别 and the like, a line that says only 剧情 or 音乐 is the value.
        if match["bare"] == line and current == "genres" and name in ("剧情", "音乐"):
            return None
        return _FIELDS[name.upper()], line[match.end() :]
    # A synopsis may well open with a word in brackets; a name does not.
    if _OTHER_LABEL.match(line) or (current != "synopsis" and _BRACKETED.match(line)):
        return "", ""
    return None
