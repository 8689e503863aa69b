"""The structural hash of a graph: a Merkle hash of all that affects its program.

It ignores source lines, and the order of pure nodes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from defgrad.ir.expr import Expr, Graph


def _spell(value: Any, keys: Mapping[Any, str] | None) -> str:
    """An attribute as text that is equal only for equal attributes."""
    if isinstance(value, tuple):
        return f"({','.join([_spell(item, keys) for item in value])})"
    if keys and hasattr(value, "walk"):
        return graph_digest(value, keys).hex()
    if hasattr(value, "digest"):
        return str(value.digest.hex())
    if dataclasses.is_dataclass(value):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__qualname__ + _spell(fields, keys)
    key = getattr(value, "key", value)
    return repr(keys.get(key, key) if keys and key is not value else key)


def _hash(head: str, parts: list[bytes]) -> bytes:
    return blake2b(b"".join([head.encode(), b"\0", *parts]), digest_size=20).digest()


def graph_digest(graph: Graph, keys: Mapping[Any, str] | None = None) -> bytes:
    """`keys` has replacements for those of some `Opaque` attributes."""
    digests: dict[Expr, bytes] = {
        param: _hash(f"param {i} {param.type}", []) for i, param in enumerate(graph.params)
    }
    turns = {effect: i for i, effect in enumerate(graph.effects)}
    for node in graph.nodes:
        head = node.op.name + "'" * node.backward
        if node.attrs:
            head += _spell(tuple(sorted(node.attrs.items())), keys)
        if node.effectful:
            head += f"@{turns[node]}"
        digests[node] = _hash(head, [digests[operand] for operand in node.inputs])
    roots = graph.params + graph.outputs + graph.effects
    return _hash(f"{len(graph.params)} {len(graph.outputs)}", [digests[root] for root in roots])
