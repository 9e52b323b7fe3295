"""The films of the practice site. Every title, name, rating and story is invented."""

from dataclasses import dataclass

# Chinese title, English title, genres, story. 囧, 玥, 镕 and 堃 are in GBK but not in GB2312.
_STORIES = """\
雾港的第九盏灯|The Ninth Lamp of Fog Harbour|剧情/悬疑|守灯人发现，港口每晚都多亮一盏灯。
纸鲸渡海记|The Paper Whale Crossing|动画/冒险|一头纸折的鲸鱼要在雨季之前游过大海。
倒着走的钟表铺|The Shop of Backward Clocks|奇幻/剧情|学徒修好一座旧钟，整条街回到了昨天。
囧途邮差与企鹅|The Postman and the Lost Penguin|喜剧|邮差必须把一只企鹅送到写错的地址。
月球面馆不打烊|Noodles All Night on the Moon|科幻/喜剧|月球上最后一家面馆迎来了检查员。
青苔侦探事务所|The Moss Detective Agency|悬疑/喜剧|一位动作极慢的侦探追查失踪的影子。
玥湖借来的夏天|A Summer Borrowed from Pearl Lake|爱情/剧情|两个人向湖神借了一个夏天，到期要还。
铁皮将军卖豆腐|The Tin General Sells Tofu|喜剧/科幻|退役的机器人在小镇上学做豆腐。
第十三节气|The Unlisted Season|奇幻|历法局的新人在档案里找到一个没人用过的季节。
云朵修理工|The Cloud Repair Crew|动画/家庭|三个孩子爬上天空，去补一朵漏雨的云。
沙漠里的渡轮|The Ferry in the Dunes|冒险/剧情|老船长坚信河水会回来，每天照常售票。
镕金巷的夜班车|Night Bus to Goldsmelt Lane|惊悚/悬疑|末班车上的乘客都拿着同一张车票。
会算账的狐狸|The Fox Who Kept the Books|动画/喜剧|狐狸替养鸡场管账，竟然一只也没有少。
海底图书馆逾期|Overdue at the Seabed Library|奇幻/冒险|潜水员去归还祖父六十年前借的书。
竹蜻蜓特快|The Bamboo Rotor Express|动作/冒险|山村快递队要赶在大雪之前送出最后一单。
回声失物招领处|Lost Echoes Office|剧情/奇幻|山谷里有间小屋，保管着无人认领的回声。
南瓜号空间站|Space Station Pumpkin|科幻/家庭|一颗种子让空间站变成了菜园。
三个影子一把伞|Three Shadows, One Umbrella|爱情/悬疑|雨停以后，伞下多出了一个影子。
堃山棋局未完|The Unfinished Game of Mount Kun|武侠/古装|两位棋手下了四十年，只因棋盘少了一格。
冰箱里的北极|The Arctic in the Fridge|家庭/奇幻|女孩打开冰箱，遇见一支迷路的科考队。
慢递一百年|Slow Mail, One Century|剧情|一封信终于寄到，收信的村庄却已搬走。
萤火虫发电厂|The Firefly Power Station|动画|停电的夜晚，萤火虫们决定轮流值班。
屋顶上的潜水艇|A Submarine on the Roof|喜剧/家庭|爷爷在楼顶造好了潜水艇，却搬不下去。
无声合唱团巡演|The Silent Choir on Tour|音乐/剧情|一群丢了声音的歌手坚持唱完全国。
地图尽头的茶摊|Tea Stall at the Edge of the Map|冒险|测绘员走到地图的边上，有人请他喝茶。
稻草人请假一天|The Scarecrow Takes a Day Off|动画/喜剧|稻草人进城看海，麻雀替他看田。
北风当铺|The North Wind Pawnshop|奇幻/古装|书生当掉了自己的名字，三年后回来赎。
电梯停在十二楼半|Floor Twelve and a Half|惊悚|夜班保安发现，大楼比图纸多出半层。
蜗牛镇消防队|Snail Town Fire Brigade|喜剧/动画|最慢的消防队只好学会提前出发。
星星保管员|The Keeper of Spare Stars|科幻/剧情|仓库少了一颗星星，保管员独自上路寻找。"""

_PEOPLE = [
    "灯塔阿婆 Granny Lighthouse",
    "纸船先生 Mister Paperboat",
    "铜壶·慢吞吞 Kettle Slowpoke",
    "小玥兔 Little Moon Rabbit",
    "风筝船长 Captain Kite",
    "青苔博士 Doctor Moss",
    "豆腐骑士 Sir Tofu",
    "云朵姑娘 Miss Cloudlet",
    "囧脸猫 Awkward Cat",
    "算盘狐狸 Abacus Fox",
    "北风掌柜 Shopkeeper Northwind",
]
_ORIGINS = [("雾港国", "雾港语"), ("云上群岛", "云语"), ("纸月共和国", "纸月语")]


@dataclass(frozen=True, kw_only=True)
class Film:
    path: str
    title: str
    english_title: str
    year: int
    region: str
    language: str
    genres: list[str]
    directors: list[str]
    writer: str
    actors: list[str]
    rating: float | None
    votes: int
    story: str


def _path(number: int) -> str:
    """Most films are in the dated folders; one is a series, and one has the short form."""
    if number == 28:
        return f"/html/tv/hytv/20240301/{1001 + number}.html"
    if number == 29:
        return f"/i/{1001 + number}.html"
    return f"/html/gndy/dyzz/202402{28 - number:02}/{1001 + number}.html"


def _film(number: int, line: str) -> Film:
    title, english_title, genres, story = line.split("|")
    people = [_PEOPLE[(number + 3 * step) % len(_PEOPLE)] for step in range(6)]
    region, language = _ORIGINS[number % len(_ORIGINS)]
    return Film(
        path=_path(number),
        title=title,
        english_title=english_title,
        year=2024 - number % 9,
        region=region,
        language=language,
        genres=genres.split("/"),
        directors=people[: 2 if number % 5 == 1 else 1],
        writer=people[2],
        actors=people[3:],
        rating=None if number % 7 == 6 else (55 + number * 7 % 40) / 10,
        votes=21 + number * 613,
        story=story,
    )


FILMS = [_film(number, line) for number, line in enumerate(_STORIES.splitlines())]
