"""Filters, statistics, dynamic programming and transport."""

import numpy as np


class KalmanFilter:
    def __init__(self, q, r):
        self.F = np.array([[1, 0.1], [0, 1]])
        self.H = np.array([[1.0, 0.0]])
        self.Q, self.R = q * np.eye(2), np.atleast_2d(r)
        self.x, self.P = np.zeros(2), np.eye(2)

    def step(self, z):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q
        innovation = z - self.H @ self.x
        s = self.H @ self.P @ self.H.T + self.R
        if innovation[0] ** 2 > 4 * s[0, 0]:
            return 0.0
        gain = self.P @ self.H.T @ np.linalg.inv(s)
        self.x += gain @ innovation
        self.P -= gain @ s @ gain.T
        return -0.5 * float(np.log(np.linalg.det(s)) + innovation @ np.linalg.solve(s, innovation))


def kalman_likelihood(observations, q, r):
    kalman = KalmanFilter(q, r)
    total = 0
    for z in observations:
        total += kalman.step(z)
    return total, np.trace(kalman.P)


def adaptive_filter(signal, rate, taps=3):
    w, errors = np.zeros(taps), np.zeros_like(signal)
    for n, target in enumerate(signal[taps:], taps):
        window = signal[n - taps : n][::-1]
        errors[n] = target - w @ window
        w += rate * errors[n] * window / (1e-3 + window @ window)
    return w, errors.var(), np.convolve(errors, np.ones(3) / 3, mode="valid")


def garch(returns, omega, alpha, beta):
    variance = [np.var(returns)]
    for r in returns[:-1]:
        variance.append(omega + alpha * r**2 * (2 if r < 0 else 1) + beta * variance[-1])
    variance = np.array(variance)
    return np.sum(np.log(variance) + returns**2 / variance)


def gaussian_mixture(data):
    mean, sd, weight = np.percentile(data, [25, 75]), np.full(2, data.std()), np.ones(2) / 2
    old = -np.inf
    for _ in range(200):
        density = weight * np.exp(-0.5 * ((data[:, None] - mean) / sd) ** 2) / sd
        likelihood = np.log(density.sum(1)).sum()
        if likelihood - old < 1e-3:
            break
        old = likelihood
        share = density / density.sum(1)[:, np.newaxis]
        weight = share.mean(0)
        mean = data @ share / share.sum(0)
        sd = np.sqrt(np.sum(share * (data[:, None] - mean) ** 2, axis=0) / share.sum(0) + 0.01)
    return mean, sd, likelihood


def k_means(points, k):
    centres, labels = points[:k].copy(), np.full(len(points), -1)
    while True:
        distances = np.linalg.norm(points[:, None] - centres[None], axis=-1)
        nearest = distances.argmin(axis=1)
        if np.array_equal(nearest, labels):
            return centres, labels
        labels = nearest
        sums = np.zeros((k, points.shape[1]))
        np.add.at(sums, labels, points)
        for j in range(k):
            if count := np.count_nonzero(labels == j):
                centres[j] = sums[j] / count


def robust_regression(a, y):
    beta = np.linalg.lstsq(a, y, rcond=None)[0]
    for _ in range(3):
        r = np.abs(y - a @ beta)
        scale = np.median(r)
        w = np.ones(len(y))
        far = r > 1.3 * scale
        w[far] = 1.3 * scale / r[far]
        beta = np.linalg.solve(a.T * w @ a, a.T @ (w * y))
    return beta


def viterbi(transitions, emissions):
    steps, states = emissions.shape
    score, back = emissions[0].copy(), np.zeros((steps, states), dtype=int)
    for t in range(1, steps):
        candidates = score[:, None] + transitions
        back[t] = np.argmax(candidates, axis=0)
        score = np.max(candidates, axis=0) + emissions[t]
    path = [int(np.argmax(score))]
    for t in range(steps - 1, 0, -1):
        path.insert(0, back[t, path[0]])
    return score.max(), path


def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            cost[i, j] = (x - y) ** 2 + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    i, j, length = len(a), len(b), 1
    while i > 1 or j > 1:
        move = np.argmin([cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1]])
        if move != 2:
            i -= 1
        if move != 1:
            j -= 1
        length += 1
    return cost[-1, -1] / length


def knapsack(values, weights, capacity):
    best = [0] * (capacity + 1)
    for value, weight in zip(values, weights, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


def dijkstra(lengths, source):
    n = len(lengths)
    distance, done = np.full(n, np.inf), np.zeros(n, dtype=bool)
    distance[source] = 0
    while not done.all():
        u = np.argmin(np.where(done, np.inf, distance))
        done[u] = True
        for v in range(n):
            if not done[v] and distance[u] + lengths[u][v] < distance[v]:
                distance[v] = distance[u] + lengths[u][v]
    return distance


def savings_problem(interest, discount):
    """Value iteration."""
    wealth = np.linspace(0.1, 2, 6)
    consumption = (1 + interest) * wealth[:, None] + 0.3 - wealth
    utility = np.full(consumption.shape, -1e9)
    feasible = consumption > 0
    utility[feasible] = np.log(consumption[feasible])
    value, gap = np.zeros(6), 1
    while gap > 1e-12:
        new = (utility + discount * value).max(axis=1)
        gap, value = np.abs(new - value).max(), new
    return np.interp(1.0, wealth, value)


def american_put(spot, strike, volatility, steps):
    up = np.exp(volatility / np.sqrt(steps))
    growth = np.exp(0.05 / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    value = np.maximum(strike - spot * up ** np.arange(-steps, steps + 1, 2), 0)
    for n in range(steps - 1, -1, -1):
        value = (p * value[1:] + (1 - p) * value[:-1]) / growth
        value = np.maximum(value, strike - spot * up ** np.arange(-n, n + 1, 2))
    return value.item()


def sinkhorn(x, y, epsilon):
    cost = np.subtract.outer(x, y) ** 2
    kernel = np.exp(-cost / epsilon)
    a, b = np.ones(len(x)) / len(x), np.ones(len(y)) / len(y)
    u = np.ones_like(a)
    for iteration in range(10_000):
        v = b / (kernel.T @ u)
        u = a / (kernel @ v)
        if iteration % 5 == 0 and np.linalg.norm(v * (kernel.T @ u) - b, 1) < 1e-13:
            break
    else:
        print("Sinkhorn did not converge")
    return np.sum(np.diag(u) @ kernel @ np.diag(v) * cost)


def earth_movers(supply, demand):
    """The north-west corner rule, which is optimal on a line."""
    supply, demand = supply / supply.sum(), demand / demand.sum()
    plan = np.zeros((len(supply), len(demand)))
    i = j = 0
    while i < len(supply) and j < len(demand):
        plan[i, j] = moved = min(supply[i], demand[j])
        supply[i] -= moved
        demand[j] -= moved
        if supply[i] <= demand[j]:
            i += 1
        else:
            j += 1
    rows, columns = np.indices(plan.shape)
    return (plan * abs(rows - columns)).sum()
