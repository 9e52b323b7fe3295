"""Describes the exception that a download raised, and raises one like it in a replay."""

import sys

from scrapy.exceptions import DownloadFailedError

from crawlproj.utils.secrets import scrubbed

_LONGEST_MESSAGE = 1000
_PLAIN_TEXT = {"__str__": Exception.__str__, "__repr__": Exception.__repr__}


def encode_failure(error: BaseException) -> str:
    cls = type(error)
    return f"{cls.__module__}:{cls.__name__} {scrubbed(error)[:_LONGEST_MESSAGE]}"


def exception_for(description: str) -> Exception:
    """Stored text imports no module and runs no constructor: the class must be loaded already."""
    path, _, message = description.partition(" ")
    module, _, name = path.partition(":")
    cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    # A group can't be made without its members.
    if (
        not isinstance(cls, type)
        or not issubclass(cls, Exception)
        or issubclass(cls, ExceptionGroup)
    ):
        cls = DownloadFailedError
    if cls.__str__ is not Exception.__str__:  # Its own may need what its constructor sets.
        cls = type(cls.__name__, (cls,), _PLAIN_TEXT)
    error: Exception = cls.__new__(cls)  # type: ignore[call-overload]
    error.args = (message,) if message else ()
    return error
