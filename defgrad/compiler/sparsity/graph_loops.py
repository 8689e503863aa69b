"""Two graph algorithms that cannot be vectorised. For a large graph, `defn` compiles them.

Their arguments are lists or arrays of integers. This file is converted as the user's code is.
"""

from typing import Any


def reach(
    begins: Any,
    ends: Any,
    targets: Any,
    seen: Any,
    stack: Any,
    roots: Any,
    is_wide: Any,
    limits: Any,
) -> Any:
    """Find the inputs that each of `roots` reaches, and list them in `targets` from `size` on.

    The links of a name are `targets[begins[name] : ends[name]]`. The first roots are the names that
    several others read. If such a one reaches few inputs, its links become that list, so that no later
    search repeats the work. If not it `is_wide`, and the shared names that read it give up at once.
    Each other root is replaced by the number of its inputs, or by -1 if `targets` is full.
    """
    inputs, shared, few, size, room_for_shared = (
        limits[0],
        limits[1],
        limits[2],
        limits[3],
        limits[4],
    )
    for r in range(len(roots)):
        first = size
        most = len(targets) - size - 1
        if r < shared:
            most = few if size < room_for_shared else -1
        stack[0] = roots[r]
        top = 1 if roots[r] > 0 else 0
        while top > 0 and size - first <= most:
            top -= 1
            name = stack[top]
            if name <= inputs:
                targets[size] = name
                size += 1
            elif r < shared and is_wide[name] > 0:
                most = -1
            else:
                for k in range(begins[name], ends[name]):
                    other = targets[k]
                    if seen[other] != r:
                        seen[other] = r
                        stack[top] = other
                        top += 1
        if r >= shared:
            roots[r] = size - first if top == 0 else -1
        elif size - first <= most:
            begins[roots[r]] = first
            ends[roots[r]] = size
        else:
            is_wide[roots[r]] = 1
            size = first
    return roots, targets, size


def colour(
    column_starts: Any, rows: Any, row_starts: Any, columns: Any, colours: Any, taken: Any
) -> Any:
    """Give each column in turn the first colour that no column which shares a row with it has."""
    for j in range(len(colours)):
        for k in range(column_starts[j], column_starts[j + 1]):
            for m in range(row_starts[rows[k]], row_starts[rows[k] + 1]):
                taken[colours[columns[m]] + 1] = j
        c = 0
        while taken[c + 1] == j:
            c += 1
        colours[j] = c
    return (colours,)
