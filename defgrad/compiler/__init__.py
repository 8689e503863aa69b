"""`defn` and the public transforms.

Start at `function`. A call is described by its `arguments`, looked up in the `traces` cache, and
checked against its `guards`; a miss makes a new `program`, whose graph goes to `executables`. The
transforms (`derivatives`, `jacobians`, `mapping`, `checkpointing`) each trace their function through
`subgraphs`, rewrite the graph, and inline the result.
"""
