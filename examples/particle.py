"""A gradient through a loop that holds a gradient, inside a loop: one XLA program.

A charged particle flies past two charges. Gradient descent moves one of them until the particle
lands on the origin. This is the `particle` task of the GradBench suite.
"""

import itertools

import numpy as np

import defgrad as dg


def landing_error(w, inner):
    def potential(x):
        return 1 / np.linalg.norm(x - np.array([10, 10 - w])) + 1 / np.linalg.norm(
            x - np.array([10, 0])
        )

    force = dg.jacobian(potential, mode=inner)
    x, v, dt = np.array([0.0, 8.0]), np.array([0.75, 0.0]), 0.1
    while (x + dt * v)[1] > 0:
        x, v = x + dt * v, v - dt * force(x)
    return (x[0] - v[0] * x[1] / v[1]) ** 2


@dg.defn
def best_position(w, outer, inner):
    slope = dg.jacobian(landing_error, mode=outer)
    eta, streak = 1e-5, 0
    while True:
        g = slope(w, inner)
        moved = w - eta * g
        if abs(g) <= 1e-5:
            return w
        elif streak == 10:
            eta, streak = 2 * eta, 0
        elif abs(w - moved) <= 1e-5:
            return w
        elif landing_error(moved, inner) < landing_error(w, inner):
            w, streak = moved, streak + 1
        else:
            eta, streak = eta / 2, 0


if __name__ == "__main__":
    for outer, inner in itertools.product(["forward", "reverse"], repeat=2):
        print(f"{outer} over {inner}: {best_position(0.0, outer, inner):.16f}")
