"""Text for people: no passwords, and nothing that a terminal would obey."""

import json
import re
import traceback
from pathlib import Path

# Greedy up to the last "@": passwords get pasted with "/", "?" and "@" left unescaped.
_SERVER_PASSWORD = re.compile(r"^((?:[^:/]*://)?[^:/]*:)(?!//).*@", re.DOTALL)
_QUERY_PASSWORD = re.compile(r"([?&][^=&]*(?:password|secret|token)[^=&]*=)[^&]*", re.IGNORECASE)
_WEB_PASSWORD = re.compile(r"(://[^:/?#\s]*:)[^/?#\s]*@")
# C0 and C1 controls, bidirectional overrides, and lone surrogates.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def redact_server(url: str) -> str:
    """Hide the password of a database or proxy URL, however malformed the URL is."""
    return _QUERY_PASSWORD.sub(r"\1***", _SERVER_PASSWORD.sub(r"\1***@", url))


def redact(text: str) -> str:
    """Hide the password of every well-formed URL in `text`."""
    return _WEB_PASSWORD.sub(r"\1***@", text) if "@" in text else text


def printable(text: str, keep: str = "") -> str:
    """Write control characters, other than those in `keep`, as escapes."""
    return _CONTROL.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def storable(text: str) -> str:
    """Write lone surrogates, which no file or database takes, as escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """Name an exception in one short line."""
    message = " ".join(str(error).split())
    if len(message) > 240:
        message = message[:240] + "..."
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def describe_bug(error: BaseException | None) -> str:
    """An exception, and the line of the user's own code that it came from."""
    if error is None:
        return "unknown error"
    frame = _own_frame(error)
    return describe(error) + (
        f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""
    )


def name_bug(error: BaseException | None) -> str:
    """As in "KeyError in parse_item"."""
    frame = _own_frame(error) if error else None
    return type(error).__name__ + (f" in {frame.name}" if frame else "")


def _own_frame(error: BaseException) -> traceback.FrameSummary | None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return own[-1] if own else None


def as_json(value: object) -> str:
    return "(empty)" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def cut(text: str, length: int = 100) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def at_difference(old: str, new: str, length: int = 100) -> tuple[str, str]:
    """Both texts cut to `length`, from just before the first place where they differ."""
    unequal = (place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = next(unequal, min(len(old), len(new))) - length // 4
    if max(len(old), len(new)) > length and start > 0:
        old, new = f"...{old[start:]}", f"...{new[start:]}"
    return cut(old, length), cut(new, length)


def differing(old: object, new: object) -> tuple[str, str]:
    return at_difference(as_json(old), as_json(new))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.{unit != 'B':d}f} {unit}"
        number /= 1000
    return f"{number:.1f} TB"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{round(seconds, 1):g} s"
