"""Each program gives NumPy's value, and the gradient of its finite differences, with no edit."""

import numpy as np
import pytest

from tests.corpus import dynamics, inference, solvers
from tests.oracle import assert_agrees

_rng = np.random.default_rng(0)
SQUARE, TALL = _rng.normal(size=(4, 4)), _rng.normal(size=(9, 3))
FOUR, NINE, SERIES = _rng.normal(size=4), _rng.normal(size=9), _rng.normal(size=20)
TIMES = np.linspace(0, 2, 9)
ATOMS = np.array([[0.0, 0.0], [1.1, 0.1], [3.5, 0.0]])

CALLS = {
    solvers.kepler: (1.1, 0.6),
    solvers.pipe_friction: (5.0, 0.01),
    solvers.implied_volatility: (14.0, 100.0, 105.0),
    solvers.conjugate_gradients: (SQUARE, FOUR),
    solvers.gauss_seidel: (SQUARE[:3, :3], FOUR[:3]),
    solvers.gaussian_elimination: (SQUARE[:3, :3], FOUR[:3]),
    solvers.jacobi_eigenvalues: (SQUARE,),
    solvers.pagerank: (SQUARE, 0.85),
    solvers.fit_decay: (TIMES, 2 * np.exp(-0.7 * TIMES) + 0.01 * NINE),
    solvers.lasso: (TALL[:, :2], NINE, 0.9),
    solvers.descend_with_backtracking: (np.array([-0.5, 0.8]), 4.0),
    dynamics.epidemic: (0.6, 0.1, 40),
    dynamics.van_der_pol: (1.5, 2.0),
    dynamics.bouncing_ball: (1.0, 0.8),
    dynamics.lennard_jones: (ATOMS, 2.5),
    dynamics.crank_nicolson: (0.7, 12),
    dynamics.laplace: (1.0, 0.3),
    dynamics.burgers: (NINE, 0.3),
    dynamics.plucked_string: (NINE, 0.8, 10),
    dynamics.split_step_schroedinger: (0.5, 10),
    dynamics.integrate_and_fire: (SERIES, 1.2),
    inference.kalman_likelihood: (SERIES, 0.1, 0.3),
    inference.adaptive_filter: (SERIES, 0.4),
    inference.garch: (NINE, 0.1, 0.2, 0.6),
    inference.gaussian_mixture: (SERIES,),
    inference.k_means: (TALL, 3),
    inference.robust_regression: (TALL, NINE),
    inference.viterbi: (SQUARE[:3, :3], TALL),
    inference.time_warping: (NINE, FOUR),
    inference.knapsack: (np.abs(FOUR), np.array([2, 3, 4, 1]), 7),
    inference.dijkstra: (SQUARE**2, 1),
    inference.savings_problem: (0.04, 0.8),
    inference.american_put: (1.0, 1.05, 0.3, 6),
    inference.sinkhorn: (FOUR, NINE, 1.5),
    inference.earth_movers: (FOUR**2, NINE**2),
}


@pytest.mark.parametrize("program", CALLS, ids=lambda program: program.__name__)
def test_program(program):
    assert_agrees(program, CALLS[program])
