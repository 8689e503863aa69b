"""Add a cotangent that is zero outside a window to that window alone.

The gradient of `x[i]` is as large as `x`. Summed as it stands, a loop that reads n rows costs n².
"""

from __future__ import annotations

from defgrad.ir import Expr, prim
from defgrad.ir.patterns import is_literal
from defgrad.passes.driver import Rewrite, Site, node_of
from defgrad.tracer.array import Array
from defgrad.tracer.bind import bind, wrap

sum_sparsely = Rewrite()


def _patches(node: Expr) -> list[Expr] | None:
    """The additions to zeros that make up `node`, first first, if it is no more than that."""
    patches = []
    while not is_literal(node, 0):
        adds = node.op is prim.scatter and node.attrs["combine"] == "add"
        if node.op is prim.dynamic_update_slice and (is_literal(node.inputs[0], 0) or _added(node)):
            adds = True
        if not adds:
            return None
        patches.append(node)
        node = node.inputs[0]
    return patches[::-1]


def _added(write: Expr) -> Expr | None:
    """What a write adds to its window, if it has the form that this rewrite makes."""
    base, update, *starts = write.inputs
    read = update.inputs[0] if update.op is prim.add else update
    in_place = read.op is prim.dynamic_slice and read.inputs == (base, *starts)
    return (
        update.inputs[1]
        if in_place and update.op is prim.add and read.attrs["axes"] == write.attrs["axes"]
        else None
    )


def _with_patch(total: Array, patch: Expr) -> Array:
    _, update, *where = map(wrap, patch.inputs)
    if patch.op is prim.scatter:
        return bind(prim.scatter, total, update, *where, **patch.attrs)
    axes, term = patch.attrs["axes"], _added(patch)
    window = bind(
        prim.dynamic_slice, total, *where, axes=axes, sizes=tuple(update.shape[a] for a in axes)
    )
    return bind(
        prim.dynamic_update_slice,
        total,
        window + (wrap(term) if term else update),
        *where,
        axes=axes,
    )


@sum_sparsely.on(prim.add)
def _add(site: Site, x: Array, y: Array) -> Array | None:
    # Skipping `+ 0.0` keeps a `-0.0` that the sum would lose, which only a cotangent can afford.
    source = site.node.source
    if source is None or not source.backward:
        return None
    for total, term, old in ((x, y, site.node.inputs[1]), (y, x, site.node.inputs[0])):
        patches = _patches(node_of(term))
        if patches is not None and (len(patches) <= 1 or site.has_one_use(old)):
            for patch in patches:
                total = _with_patch(total, patch)
            return total
    return None


@sum_sparsely.on(prim.bit_or)
def _join_masks(site: Site, x: Array, y: Array) -> Array | None:
    """The mask of such a cotangent is false outside the window, and joins the sum's likewise."""
    for total, term in ((x, y), (y, x)):
        write = node_of(term)
        if write.op is prim.dynamic_update_slice and is_literal(write.inputs[0], 0):
            _, update, *where = map(wrap, write.inputs)
            axes = write.attrs["axes"]
            sizes = tuple(update.shape[axis] for axis in axes)
            window = bind(prim.dynamic_slice, total, *where, axes=axes, sizes=sizes)
            return bind(prim.dynamic_update_slice, total, window | update, *where, axes=axes)
    return None
