"""The order of names in digests, indexes and registries: ICU's root order, whatever the locale."""

from collections.abc import Callable
from functools import cache


def sort_key(text: str) -> tuple[bytes, bytes]:
    """Names that tie, such as the two spellings of é, come in UTF-8 byte order."""
    return _collator()(text), text.encode(errors="surrogatepass")


@cache
def _collator() -> Callable[[str], bytes]:
    import icu  # type: ignore[import-untyped]

    collator = icu.Collator.createInstance(icu.Locale.getRoot())
    # As JavaScript has it. Without this, the order in which accents were typed would count.
    collator.setAttribute(icu.UCollAttribute.NORMALIZATION_MODE, icu.UCollAttributeValue.ON)
    key: Callable[[str], bytes] = collator.getSortKey
    return key
