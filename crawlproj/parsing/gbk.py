"""Decode GBK that has broken bytes, and keep the damage where it is.

Nearly any two high bytes make a GBK character. After a lost byte a plain decoder therefore
pairs the rest of the sentence wrongly, and notices only at its end, when one byte is left over.
The byte to give up is chosen here as the one that leaves the likeliest Chinese on both sides.
"""

import re
from functools import cache
from itertools import accumulate

CODEC = "gb18030"  # A superset of GBK, which is a superset of GB2312.
_CONVINCING_GAIN = 5  # On the scale of _likelihood().

_STRETCH = re.compile(
    rb"(?P<sound>(?:[\x00-\x7f]++|[\x81-\xfe][0-9][\x81-\xfe][0-9])*+)"
    rb"(?P<pairs>(?:[\x81-\xfe][\x40-\x7e\x80-\xfe])*+)"
    rb"(?P<stray>(?![\x81-\xfe][0-9][\x81-\xfe][0-9])[\x80-\xff])?"
)

# Characters that make up most of everyday writing and of film listings.
_COMMONEST = "\u3000，。◎的一是不了在人有我他她这个们中来上下大小为和与国地到以时要就出会生"
_COMMON = (
    "、：；！？（）《》“”【】·…—它那及说可也你对能而子得"
    "于着自之年月日过发后前作里用道行所然家种事成方多少经么去法学如都同现当没动面起看定天分还进"
    "好部其些主样理心本开但因只从想实军者意无力长把机民第公此已工使情明性知全又关点正业外将两高"
    "间由问很最重并物手应战向头文体政美相见被利什等产或新己制身果加西东南北斯话合回特代内信表化"
    "老给世位次度门任常先海通教儿原声提立比员解水名真论处走义各入几口认条平系气题活尔更别打女男"
    "变神总何电数安报才结反受目太量再感建务做接必场件计管期市直德资命山金指克许统区保至队形社便"
    "空决治展马科司基眼书非则听白却界达光放强即像难且权思王象完设式色路记品住告类求据程边死张该"
    "交规万取拉格望觉术领共确传师观清今切院让识候带导争运笑飞风步改收根干造言联持组每济车亲极林"
    "服快办议往元英士证近失转夫令准布始怎呢存未远叫台单影具罗字爱击流备兵连调深商算质团集百需价"
    "花华城石级整府离况亚请技际约示复病息究线似官火断精满支视消越器容照须增研写称功包片史查轻易"
    "早曾除找装广显李标谈吃图念引历首医局突专费号尽另周较注语仅考落青随选列武红响虽推势参希古众"
    "构房半节土投某案黑维划敌致陈律足态护兴派孩验责营星够章音跟志底站严例防族供效续施留讲型料终"
    "答紧黄绝奇察母父京段依批群项故按河米围江织害双境客纪采举杀攻苏密低朝友诉止细愿千值仍钱破网"
    "热助育属坐限速刻否威独球普怕校苦创假久错承印晚兰试脑预谁阳若微送急血惊伤药夜初喜食卫险云"
    "二三四五六七八九十演剧饰译幕评简介奖编映载港韩妻警救秘梦恋悬疑"
)


def decode(body: bytes) -> str:
    """The text, with U+FFFD for each broken byte. Valid GBK is never second-guessed."""
    try:
        return body.decode(CODEC)
    except UnicodeDecodeError:
        return "".join(map(_decode_stretch, _STRETCH.finditer(body)))


def _decode_stretch(match: re.Match[bytes]) -> str:
    sound, pairs, stray = match.groups(b"")
    if stray == b"\x80":  # Windows writes the euro sign so, and browsers follow it.
        return _text(sound + pairs) + "€"
    if stray and stray != b"\xff":  # 0xFF is no half of any character, so it shifts nothing.
        return _text(sound) + _realign(pairs + stray)[0]
    # The byte left over can also pair with the first letter of a Latin word, and raise no error.
    if pairs[-1:].isalpha() and match.string[match.end("pairs") : match.end() + 1].isalpha():
        text, gain = _realign(pairs[:-1])
        if gain >= _CONVINCING_GAIN:
            return _text(sound) + text + _text(pairs[-1:])
    return _text(match[0])


def _realign(run: bytes) -> tuple[str, int]:
    """Decode a run of an odd length, and say how much likelier that is than a break at its end."""
    # Moving the break back over one pair swaps that pair for the one that starts a byte later.
    offsets = range(len(run) - 3, -1, -2)
    changes = (_likelihood(run[at + 1 : at + 3]) - _likelihood(run[at : at + 2]) for at in offsets)
    gains = list(accumulate(changes, initial=0))
    best = max(gains)
    broken = len(run) - 1 - 2 * gains.index(best)
    return _text(run[:broken]) + "\ufffd" + _text(run[broken + 1 :]), best


def _text(data: bytes) -> str:
    return data.decode(CODEC, "replace")


@cache  # Bounded: there are only 65,536 pairs.
def _likelihood(pair: bytes) -> int:
    """Roughly the logarithm of how often this character occurs in Chinese text."""
    lead, trail = pair
    if lead <= 0x80:
        return -1000  # No character starts so.
    character = _text(pair)
    if character in _COMMONEST:
        return 9
    if character in _COMMON:
        return 7
    if trail >= 0xA1 and 0xB0 <= lead <= 0xD7:  # GB2312's frequent characters
        return 4
    if trail >= 0xA1 and lead in (0xA1, 0xA3):  # Punctuation
        return 2
    return 0
