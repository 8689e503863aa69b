"""`f.profile`: a call's time and memory by source line.

`measuring` compiles the program once more, with a `Probe` that tags each node. XLA's profiler
then times each instruction, and a sampler each loop and branch inside a native kernel. `attribution`
shares those times among the nodes that were fused together.
"""
