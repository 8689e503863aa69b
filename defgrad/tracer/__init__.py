"""Running Python on arrays that record what is done to them.

`array` is the one array type, and `bind` applies a primitive to it: at once, or as a node of the
innermost `scope`. `staging` turns Python functions into closed graphs and back, and `retracing`
starts again when an attempt has guessed wrong. `tree` knows the containers, which `pytrees` hands to
JAX code. `aliasing` gives writes NumPy's meaning, and `reachability` finds what a function can see.
"""
