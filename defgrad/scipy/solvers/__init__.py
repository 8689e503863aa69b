"""What the iterative solvers share.

A solver traces the user's function once (`staged`), iterates on constants (`loops`), and gives the
solution the derivative that its equation implies. `results` are the objects that it returns.
"""
