"""Root finding, linear algebra and optimisation."""

import math

import numpy as np


def kepler(mean_anomaly, e, tol=1e-13, max_iter=50):
    if not 0 <= e < 1:
        raise ValueError(f"eccentricity {e} is not elliptic")
    anomaly = mean_anomaly if e < 0.8 else math.pi
    for _ in range(max_iter):
        step = (anomaly - e * math.sin(anomaly) - mean_anomaly) / (1 - e * math.cos(anomaly))
        anomaly -= step
        if abs(step) < tol:
            return anomaly
    raise RuntimeError("no convergence")


def _false_position(f, lo, hi):
    f_lo, f_hi = f(lo), f(hi)
    assert f_lo * f_hi < 0, "the root is not bracketed"
    side = 0
    while True:
        mid = (lo * f_hi - hi * f_lo) / (f_hi - f_lo)
        f_mid = f(mid)
        if abs(f_mid) < 1e-14:
            break
        if f_mid * f_hi > 0:
            hi, f_hi = mid, f_mid
            if side == -1:
                f_lo /= 2
            side = -1
        else:
            lo, f_lo = mid, f_mid
            if side == 1:
                f_hi /= 2
            side = 1
    return mid


def pipe_friction(reynolds, roughness):
    def colebrook(x):
        return x + 2 * np.log10(roughness / 3.7 + 2.51 * x / (1e4 * reynolds))

    return _false_position(colebrook, 1, 20) ** -2


def implied_volatility(price, spot, strike, rate=0.02, expiry=1.5):
    def cdf(z):
        return 0.5 * (1 + math.erf(z / math.sqrt(2)))

    sigma, error = 0.3, float("inf")
    while abs(error) > 1e-12:
        d1 = (math.log(spot / strike) + (rate + sigma**2 / 2) * expiry) / (sigma * expiry**0.5)
        d2 = d1 - sigma * math.sqrt(expiry)
        error = spot * cdf(d1) - strike * math.exp(-rate * expiry) * cdf(d2) - price
        vega = spot * math.sqrt(expiry / (2 * math.pi)) * math.exp(-(d1**2) / 2)
        sigma = max(sigma - error / vega, 1e-3)
    return sigma


def conjugate_gradients(m, b):
    a = m @ m.T + np.eye(len(b))
    x = np.zeros_like(b)
    r = b - a.dot(x)
    p = r.copy()
    rs = np.dot(r, r)
    iterations = 0
    while np.sqrt(rs) > 1e-12 and iterations < len(b):
        ap = a @ p
        alpha = rs / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        rs, rs_old = r @ r, rs
        p = r + rs / rs_old * p
        iterations += 1
    return x


def gauss_seidel(m, b):
    n = len(b)
    a = m + np.diag(np.abs(m).sum(axis=1) + 1)
    x = np.zeros(n)
    for sweep in range(500):
        old = x.copy()
        for i in range(n):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        if np.linalg.norm(x - old, np.inf) < 1e-13:
            break
    return x, sweep > 3


def gaussian_elimination(a, b):
    n = a.shape[0]
    m = np.hstack([a, b.reshape(-1, 1)])
    sign = 1
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(m[k:, k]))
        if pivot != k:
            m[[k, pivot]] = m[[pivot, k]]
            sign = -sign
        m[k + 1 :] -= np.outer(m[k + 1 :, k] / m[k, k], m[k])
    x = np.empty(n)
    for i in range(n - 1, -1, -1):
        x[i] = (m[i, -1] - np.dot(m[i, i + 1 : n], x[i + 1 :])) / m[i, i]
    return x, sign * np.prod(np.diag(m))


def jacobi_eigenvalues(m):
    a = (m + m.T) / 2
    n = len(a)
    while True:
        off = np.abs(np.triu(a, 1))
        p, q = np.unravel_index(off.argmax(), off.shape)
        if off[p, q] < 1e-12:
            return np.sort(a.diagonal())
        theta = 0.5 * np.arctan2(2 * a[p, q], a[q, q] - a[p, p])
        rotation = np.identity(n)
        rotation[p, p] = rotation[q, q] = np.cos(theta)
        rotation[p, q] = np.sin(theta)
        rotation[q, p] = -rotation[p, q]
        a = rotation.T @ a @ rotation


def pagerank(links, damping):
    weights = links**2
    np.fill_diagonal(weights, 0)
    weights /= weights.sum(axis=0, keepdims=True)
    n = weights.shape[0]
    rank, previous = np.full(n, 1 / n), np.zeros(n)
    while not np.allclose(rank, previous, rtol=0, atol=1e-14):
        previous = rank
        rank = (1 - damping) / n + damping * weights @ rank
    return rank


def fit_decay(t, y):
    """Levenberg-Marquardt."""

    def residual(p):
        return p[0] * np.exp(-p[1] * t) - y

    p, damping = np.array([1.0, 1.0]), 1e-2
    for _ in range(100):
        r = residual(p)
        jac = np.column_stack([np.exp(-p[1] * t), -p[0] * t * np.exp(-p[1] * t)])
        normal = jac.T @ jac
        step = np.linalg.solve(normal + damping * np.diag(np.diag(normal)), -jac.T @ r)
        if np.sum(residual(p + step) ** 2) > r @ r + 1e-12:
            damping *= 10
            continue
        p, damping = p + step, damping / 10
        if np.max(np.abs(step)) < 1e-12:
            break
    return p


def lasso(a, y, penalty):
    w = np.zeros(a.shape[1])
    change = np.inf
    while change > 1e-13:
        change = 0
        for j, column in enumerate(a.T):
            rho = column @ (y - a @ w) + w[j] * (column @ column)
            if rho > penalty:
                new = rho - penalty
            elif rho < -penalty:
                new = rho + penalty
            else:
                new = 0
            new /= column @ column
            change = max(change, abs(new - w[j]))
            w[j] = new
    return w


def descend_with_backtracking(start, steepness):
    def f(v):
        x, y = v
        return (1 - x) ** 2 + steepness * (y - x**2) ** 2

    def slope(v):
        x, y = v
        return np.array([2 * (x - 1) - 4 * steepness * x * (y - x**2), 2 * steepness * (y - x**2)])

    v, values = np.asarray(start, dtype=float), []
    for _ in range(4):
        g, t = slope(v), 1
        while f(v - t * g) > f(v) - 0.3 * t * g.dot(g):
            t *= 0.5
        v = v - t * g
        values.append(f(v))
    return v, np.array(values)
