"""In a loop, finish reading an array before writing a window of it, so that XLA writes in place.

XLA moves a read into whatever uses it. If that comes after the write, it copies the whole array
first, in every trip. A barrier over the array and all that was read from it forbids that.
"""

from __future__ import annotations

from typing import Any

from defgrad.ir import Graph, prim
from defgrad.passes.driver import Rewrite, Site
from defgrad.tracer import staging
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind_all

_READS = (prim.dynamic_slice, prim.gather, prim.slice)
_WRITES = (prim.dynamic_update_slice, prim.scatter)
#: A copy of fewer bytes costs less than the kernels that a barrier keeps apart.
_WORTH_AVOIDING = 4096

order_reads_first = Rewrite()
_in_body = Rewrite()


@order_reads_first.on(prim.scan, prim.while_loop)
def _loop(site: Site, *operands: Array, body: Graph, **attrs: Any) -> list[Array]:
    return bind_all(site.node.op, operands, {**attrs, "body": _in_body(body)})


@_in_body.on(*_READS, *_WRITES)
def _access(site: Site, x: Array, *others: Array, **attrs: Any) -> list[Array] | None:
    node, base = site.node, site.node.inputs[0]
    accesses = [n for n in site.parents[base] if n.inputs[0] is base]
    if (
        node in site.notes
        or x.nbytes < _WORTH_AVOIDING
        or not any(n.op in _WRITES for n in accesses)
    ):
        return site.notes.get(node)
    reads = [
        n
        for n in accesses
        if n.op in _READS and n not in site.notes and all(map(site.has, n.inputs))
    ]
    if not reads:
        return None
    parts = [staging.reapply(read, list(map(site.new, read.inputs)))[0] for read in reads]
    whole, *parts = bind_all(prim.barrier, [x, *parts], {})
    site.notes.update({read: [part] for read, part in zip(reads, parts, strict=True)})
    site.rebind(base, whole)
    return site.notes.get(node) or staging.reapply(node, [whole, *others])
