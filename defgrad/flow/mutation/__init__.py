"""Finding out what a block changed.

A change is a new value in one of the `places`. `snapshots` finds changes by comparison, and undoes
them. `subscripts` has converted code report its own writes. `escapes` carries the stores of a function
out of a transform, and `lasting` finds those of the whole function, for `compiler.state`.
"""
