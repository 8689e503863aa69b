"""`defn` and the public transforms.

Start at `function`. A call is described by its `arguments`, looked up in `traces`, and checked
against its guards; a miss traces its `definition` into a new `program`, whose graph goes to
`cache.executables`. Each of the `transforms` traces its function through `subgraphs`, rewrites the
graph, and inlines the result.
"""
