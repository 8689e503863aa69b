"""Fit the Lotka-Volterra model to pelt counts, differentiating through SciPy's `solve_ivp`.

`loss` is plain NumPy and SciPy, and runs as it is without defgrad. The data are the Hudson's Bay
Company's counts of hare and lynx pelts for 1900 to 1920, in thousands.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import defgrad as dg

YEARS = np.arange(1900, 1921)
HARE = "30.0 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22.0 25.4 27.1 40.3 57.0 76.6 52.3 19.5 11.2 7.6 14.6 16.2 24.7"  # noqa: E501
LYNX = "4.0 6.1 9.8 35.2 59.4 41.7 19.0 13.0 8.3 9.1 7.4 8.0 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
PELTS = np.array([HARE.split(), LYNX.split()], float).T

NAMES = ("a", "b", "c", "d", "hare in 1900", "lynx in 1900")
GUESS = np.array([0.5, 0.025, 0.8, 0.025, 30.0, 4.0])


def growth(t, y, a, b, c, d):
    hare, lynx = y
    return [(a - b * lynx) * hare, (d * hare - c) * lynx]


def solve(params, times):
    """The populations at `times`, from a = params[0], ..., and the populations at `times[0]`."""
    span = times[0], times[-1]
    run = solve_ivp(growth, span, params[4:], t_eval=times, args=params[:4], rtol=1e-10, atol=1e-10)
    return run.y.T


def loss(log_params):
    """The sum of squared differences of logs. Working in logs keeps the parameters positive."""
    path = solve(np.exp(log_params), YEARS - 1900.0)
    return np.sum((np.log(path) - np.log(PELTS)) ** 2)


def main():
    print("Compiling the solver and its gradient...")
    value_and_grad, start = dg.value_and_grad(loss), np.log(GUESS)
    slope = np.asarray(value_and_grad(start)[1])
    ahead, behind = (
        np.array([loss(start + h) for h in size * np.eye(6)]) for size in (1e-5, -1e-5)
    )
    disagreement = np.linalg.norm(slope - (ahead - behind) / 2e-5) / np.linalg.norm(slope)

    def report(intermediate_result):
        print(f"  loss {intermediate_result.fun:9.6f}", flush=True)

    found = minimize(value_and_grad, start, jac=True, callback=report)
    fitted, value = np.asarray(found.x), float(found.fun)
    print("\nFitted values:")
    for name, x in zip(NAMES, np.exp(fitted), strict=True):
        print(f"  {name:13} {x:#.4g}")
    print(f"  {'loss':13} {value:.4f}")
    print(
        f"\nAt the first guess, the gradient is within {disagreement:.0e} of SciPy's differences."
    )
    return np.exp(fitted), value, disagreement


if __name__ == "__main__":
    main()
