"""Fit the Lotka-Volterra model to pelt counts, differentiating through an adaptive ODE solver.

The solver is plain NumPy code with a `while` loop that rejects steps. The data are the Hudson's Bay
Company's counts of hare and lynx pelts for 1900 to 1920, in thousands.
"""

import numpy as np

import defgrad as dg

YEARS = np.arange(1900, 1921)
HARE = "30.0 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22.0 25.4 27.1 40.3 57.0 76.6 52.3 19.5 11.2 7.6 14.6 16.2 24.7"  # noqa: E501
LYNX = "4.0 6.1 9.8 35.2 59.4 41.7 19.0 13.0 8.3 9.1 7.4 8.0 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
PELTS = np.array([HARE.split(), LYNX.split()], float).T

NAMES = ("a", "b", "c", "d", "hare in 1900", "lynx in 1900")
GUESS = np.array([0.5, 0.025, 0.8, 0.025, 30.0, 4.0])


def growth(y, rates):
    (hare, lynx), (a, b, c, d) = y, rates
    return np.array([(a - b * lynx) * hare, (d * hare - c) * lynx])


def runge_kutta(y, h, rates):
    """One step of Bogacki and Shampine's 3(2) pair: the new state, and its estimated error."""
    k1 = growth(y, rates)
    k2 = growth(y + h / 2 * k1, rates)
    k3 = growth(y + 3 * h / 4 * k2, rates)
    new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
    return new, h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * growth(new, rates)) / 72


def solve(params, times, tolerance=1e-9):
    """The populations at `times`, from a = params[0], ..., and the populations at `times[0]`."""
    rates, y = params[:4], params[4:]
    path = np.zeros((len(times), 2))
    t, h = times[0], 0.1
    for i, end in enumerate(times):
        while t < end:
            step = min(h, end - t)
            new, error = runge_kutta(y, step, rates)
            excess = np.max(np.abs(error / new)) / tolerance
            if excess <= 1:
                t, y = t + step, new
            h = step * np.clip(0.9 * excess ** (-1 / 3), 0.2, 5.0)
        path[i] = y
    return path


def loss(log_params):
    """The sum of squared differences of logs. Working in logs keeps the parameters positive."""
    path = solve(np.exp(log_params), YEARS - 1900.0)
    return np.sum((np.log(path) - np.log(PELTS)) ** 2)


def minimise(value_and_grad, x, report):
    """BFGS with backtracking."""
    value, slope = map(np.asarray, value_and_grad(x))
    inverse = np.eye(len(x)) / np.linalg.norm(slope) * 0.1
    for iteration in range(200):
        report(iteration, value, np.linalg.norm(slope))
        if np.linalg.norm(slope) < 1e-5:
            break
        move = -inverse @ slope
        while not (trial := value_and_grad(x + move))[0] <= value + 1e-4 * slope @ move:
            move /= 2
        change = np.asarray(trial[1]) - slope
        if (curvature := move @ change) > 0:
            turn = np.eye(len(x)) - np.outer(move, change) / curvature
            inverse = turn @ inverse @ turn.T + np.outer(move, move) / curvature
        x, value, slope = x + move, np.asarray(trial[0]), np.asarray(trial[1])
    return x, float(value)


def main():
    print("Compiling the solver and its gradient...")
    value_and_grad, start = dg.value_and_grad(loss), np.log(GUESS)
    slope = np.asarray(value_and_grad(start)[1])
    ahead, behind = (
        np.array([value_and_grad(start + h)[0] for h in size * np.eye(6)]) for size in (1e-6, -1e-6)
    )
    disagreement = np.linalg.norm(slope - (ahead - behind) / 2e-6) / np.linalg.norm(slope)

    def report(iteration, value, size):
        print(f"  step {iteration:3}   loss {value:9.6f}   |gradient| {size:.1e}", flush=True)

    fitted, value = minimise(value_and_grad, start, report)
    print("\nFitted values:")
    for name, x in zip(NAMES, np.exp(fitted), strict=True):
        print(f"  {name:13} {x:#.4g}")
    print(f"  {'loss':13} {value:.4f}")
    print(f"\nAt the first guess, the gradient is within {disagreement:.0e} of finite differences.")
    return np.exp(fitted), value, disagreement


if __name__ == "__main__":
    main()
