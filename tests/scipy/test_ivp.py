"""`solve_ivp` and `odeint`."""

import numpy as np
import pytest
from scipy.integrate import ODEintWarning, odeint, solve_ivp

import defgrad as dg
from tests.scipy.agreement import agrees

RATES, TIMES = np.array([0.5, 0.025, 0.8, 0.025]), np.linspace(0, 10, 6)
TIGHT = {"rtol": 1e-10, "atol": 1e-10}


def predation(t, y, a, b, c, d):
    hare, lynx = y
    return [a * hare - b * hare * lynx, d * hare * lynx - c * lynx]


def robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] ** 2
    return [b - a, a - b - c, c]


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_all_transforms(method):
    def path(rates, y0, times):
        span = (times[0], times[-1])
        return solve_ivp(predation, span, y0, method, times, args=rates, **TIGHT).y

    agrees(path, RATES, [30, 4], TIMES + 1, value=1e-8, curvature=1e-3)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_the_steps_are_scipys(method):
    def solved(k):
        run = solve_ivp(
            lambda t, y: k * 1j * np.cos(t) * y, (5, 0), [1 + 0j, 2j], method, None, True
        )
        return run.t, run.y, run.sol(TIMES / 2), run.sol(1.0), run.sol.ts, run.sol.t_min

    for ours, theirs in zip(dg.defn(solved)(3.0), solved(3.0), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-8)


def test_a_stiff_equation():
    def end(log_k, method="BDF", rtol=1e-7):
        k = np.exp(log_k)
        run = solve_ivp(robertson, (0, 1e4), [1, 0, 0], method, args=(k,), rtol=rtol, atol=1e-12)
        return run.y[0, -1], run.nfev

    start = np.log([0.04, 1e4, 3e7])
    (value, evaluations), gradient = dg.value_and_grad(end, has_aux=True)(start)
    ahead, behind = (end(start + h * np.arange(1, 4), "LSODA", 1e-11)[0] for h in (1e-4, -1e-4))
    assert evaluations < 5000
    assert float(value) == pytest.approx((ahead + behind) / 2, 1e-6)
    assert float(gradient @ np.arange(1, 4)) == pytest.approx((ahead - behind) / 2e-4, 1e-5)


def test_a_large_equation_that_proves_stiff():
    x = np.linspace(0, 1, 162)[1:-1]

    def heat(u, t, k):
        edged = np.concatenate([[0], u, [0]])
        return k * np.diff(edged, 2) / x[0] ** 2 - u**3

    def cooled(k):
        return odeint(heat, np.sin(np.pi * x), [0, 1e-5, 0.1, 0.3], (k,), **TIGHT)

    agrees(cooled, 1.0, value=1e-7, slope=1e-5, thorough=False)


def test_the_derivative_of_a_solution_at_rest():
    def end(force):
        return solve_ivp(lambda t, y: force * np.cos(t) - y, (0, 30), [0.0], rtol=1e-8).y[0, -1]

    assert float(dg.grad(end)(0.0)) == pytest.approx((np.cos(30) + np.sin(30)) / 2, 1e-4)


def test_a_jump_at_a_fixed_time_stays_there():
    def dosed(end):
        return solve_ivp(lambda t, y: [(1.0 if t < 1 else 0.0) - y[0]], (0, end), [0], **TIGHT).y[
            0, -1
        ]

    assert float(dg.grad(dosed)(2.0)) == pytest.approx(-(1 - 1 / np.e) / np.e, 1e-6)


def test_events():
    def thrown(g, speed):
        def ground(t, y):
            return y[0]

        def apex(t, y):
            return y[1]

        def ripple(t, y):
            return np.sin(8 * y[1] / g)

        ground.terminal, ground.direction = True, -1
        run = solve_ivp(
            lambda t, y: [y[1], -g - 0.1 * y[1]],
            (0, np.inf),
            [0, speed],
            t_eval=TIMES / 10 * 3,
            events=[ground, apex, ripple],
            max_step=0.1,
            **TIGHT,
        )
        times, states = run.t_events, run.y_events
        return times[0][0], states[1][0], times[2].sum(), len(times[2]), run.y.sum(), run.status

    agrees(thrown, 9.8, 10.0, value=1e-8, thorough=False)


def test_more_steps_than_there_was_room_for():
    def end(k):
        run = solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], max_step=2e-4)
        return run.y[0, -1], len(run.t)

    slope, count = dg.grad(end, has_aux=True)(1.0)
    assert count > 5000 and float(slope) == pytest.approx(-1 / np.e)


def test_a_step_size_that_collapses():
    def blown(y0):
        return solve_ivp(lambda t, y: y**2, (0, 2), [y0], t_eval=[0.5, 1.5])

    run, theirs = dg.defn(blown)(1.0), blown(1.0)
    assert type(run) is type(theirs) and not run.success and run.status == -1
    assert "step size" in run.message and np.isnan(run.y[0, 1])
    np.testing.assert_allclose(run.y[:, :1], theirs.y)

    end = dg.grad(lambda k: solve_ivp(lambda t, y: k * y**2, (0, 2), [1.0]).t[-1])
    assert np.isnan(end(1.0)) and end(0.1) == 0

    def checked(y0):
        if not (run := blown(y0)).success:
            raise RuntimeError(run.message)
        return run.y.sum()

    with pytest.raises(RuntimeError, match="Status -1"):
        dg.defn(checked)(1.0)
    with pytest.warns(ODEintWarning):
        assert np.isnan(dg.defn(lambda y0: odeint(lambda y, t: y**2, y0, [0, 2]))(1.0)[1, 0])


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"t_eval": [0, 2]}, ValueError, "not within"),
        ({"t_eval": [1, 0]}, ValueError, "sorted"),
        ({"method": "Euler"}, ValueError, "RK45"),
        ({"args": 3}, TypeError, "tuple"),
        ({"steps": 3}, dg.TraceError, "`steps`"),
        ({"atol": [1, 2, 3]}, ValueError, "`atol`"),
    ],
)
def test_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        dg.defn(lambda y0: solve_ivp(lambda t, y: -y, (0, 1), y0, **options).y)(np.ones(2))
