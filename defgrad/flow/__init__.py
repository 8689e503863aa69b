"""Python's control flow, on traced values.

`conversion` rewrites a function so that each block is a closure and each `if` or loop is a call
into `runtime`, which decides as it runs: a concrete condition keeps Python's meaning, and a traced
one goes to `branching` or `looping`. Those trace the blocks, see what changed (`watching`), and
make that the results of a node (`merging`). `calls`, `subscripts` and `operands` teach Python's and
NumPy's own operations about traced values. `explicit` puts `cond`, `while_loop` and `scan` on the
same machinery, and `custom` traces users' derivative rules.
"""
