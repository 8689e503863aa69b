"""The source of random bits."""

from __future__ import annotations

from defgrad.ir.prim.declare import primitive, require_types
from defgrad.ir.types import Type, as_dtype


@primitive(elementwise=True, multiple=True, constant=True)
def threefry(*words: Type) -> tuple[Type, Type]:
    """The block cipher Threefry-2x32: from two words of key and two of counter, two of noise."""
    word = words[0].with_dtype(as_dtype("uint32"))
    require_types("threefry", words, [word] * 4)
    return word, word
