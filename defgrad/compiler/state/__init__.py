"""State: what a function stores on the objects that outlive its call.

Start at `staging`. A first attempt at the trace shows which places change. The next puts traced twins
of their values there, so that the old values are parameters of the graph and the new ones are
outputs. All changes are then undone, and `stores` makes them again after each run.
"""
