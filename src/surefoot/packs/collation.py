"""The order of names in digests, indexes and registries: ICU's root order, whatever the locale."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from surefoot.core.errors import Refused

# ASCII and the Latin-1 letters, where the default Unicode table that pyuca has agrees with ICU.
_AGREED = "[\0-\x7fÀ-ÖØ-öø-ÿ]*"


def sort_key(text: str) -> tuple[Any, bytes]:
    """Names that tie, such as the two spellings of é, come in UTF-8 byte order."""
    return _collator()(text), text.encode(errors="surrogatepass")


@cache
def _collator() -> Callable[[str], object]:
    try:
        import icu  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        return _without_icu()
    collator = icu.Collator.createInstance(icu.Locale.getRoot())
    # As JavaScript has it. Without this, the order in which accents were typed would count.
    collator.setAttribute(icu.UCollAttribute.NORMALIZATION_MODE, icu.UCollAttributeValue.ON)
    key: Callable[[str], bytes] = collator.getSortKey
    return key


def _without_icu() -> Callable[[str], object]:
    """For a Python too new to have wheels of ICU. A digest is then right or refused."""
    import pyuca  # type: ignore[import-untyped]

    collator, agreed = pyuca.Collator(), re.compile(_AGREED)

    def key(text: str) -> object:
        if not agreed.fullmatch(unicodedata.normalize("NFC", text)):
            message = f"The name {text} cannot be put in order without ICU. Install PyICU."
            raise Refused("needs-icu", message)
        return collator.sort_key(text)

    return key
