"""A spider's arguments, and the attributes by which it declares things."""

from collections.abc import Collection, Mapping

from scrapy.settings import BaseSettings

from crawlproj.utils.errors import SetupError


def is_volatile(name: str, declared: Collection[str]) -> bool:
    """Scrapyd passes `_job` and `_version`."""
    return name.startswith("_") or name in declared


def lasting(arguments: Mapping[str, str], volatile: Collection[str]) -> dict[str, str]:
    """The arguments that the runs of one series have in common."""
    return {name: value for name, value in arguments.items() if not is_volatile(name, volatile)}


def declared_names(spider: object, attribute: str) -> list[str]:
    """A list of names, which `-a` gives as one string with commas."""
    value = getattr(spider, attribute, None) or ()
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise SetupError(f"{attribute} must be a list of names, not {value!r}")
    return [name.strip() for name in names]


def declared_flag(spider: object, attribute: str) -> bool:
    value = getattr(spider, attribute, None) or False
    try:
        return BaseSettings({attribute: value}).getbool(attribute)
    except (ValueError, TypeError):
        raise SetupError(f"{attribute} must be True or False, not {value!r}") from None
