"""Ordinary and partial differential equations, and particles."""

import math
from dataclasses import dataclass

import numpy as np

GRAVITY = np.array([0.0, -9.81])


def _rk4(f, y, t, dt):
    k1 = f(t, y)
    k2 = f(t + dt / 2, y + dt / 2 * k1)
    k3 = f(t + dt / 2, y + dt / 2 * k2)
    k4 = f(t + dt, y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def epidemic(beta, gamma, days):
    def sir(t, y):
        s, i, _ = y
        contact = beta / 2 if i > 0.1 else beta
        return np.array([-contact * s * i, contact * s * i - gamma * i, gamma * i])

    y, peak, peak_day = np.array([0.99, 0.01, 0]), 0, 0
    for day in range(days):
        y = _rk4(sir, y, day, 1.0)
        if y[1] > peak:
            peak, peak_day = y[1], day
    return {"final": y, "peak": peak, "day": peak_day}


def van_der_pol(mu, t_end):
    """Heun's method, with Euler's as the estimate of its error."""

    def rhs(y):
        dy = np.empty(2)
        dy[0] = y[1]
        dy[1] = mu * (1 - y[0] ** 2) * y[1] - y[0]
        return dy

    t, h, y, rejected = 0, 0.5, np.array([2, 0.0]), 0
    while t < t_end - 1e-12:
        h = min(h, t_end - t)
        k1 = rhs(y)
        k2 = rhs(y + h * k1)
        error = np.linalg.norm(h * (k2 - k1) / 2) / 1e-2
        if error <= 1:
            t += h
            y += h * (k1 + k2) / 2
        else:
            rejected += 1
        h *= np.clip(0.9 / math.sqrt(error), 0.2, 2)
    return y, rejected


@dataclass
class Ball:
    position: np.ndarray
    velocity: np.ndarray
    bounces: int = 0

    @property
    def is_sinking(self):
        return self.position[1] < 0 and self.velocity[1] < 0

    def advance(self, dt, restitution):
        self.velocity += dt * GRAVITY
        self.position += dt * self.velocity
        if self.is_sinking:
            self.position[1] *= -1
            self.velocity[1] *= -restitution
            self.bounces += 1


def bouncing_ball(height, restitution):
    ball = Ball(np.array([0, height]), np.array([1.0, 0.0]))
    while ball.bounces < 3:
        ball.advance(0.01, restitution)
    return ball.position, ball.velocity


def lennard_jones(positions, cutoff):
    def forces(x):
        total = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(i):
                d = x[i] - x[j]
                r2 = np.sum(d * d)
                if r2 > cutoff**2:
                    continue
                pair = 24 * (2 / r2**7 - 1 / r2**4) * d
                total[i] += pair
                total[j] -= pair
        return total

    x, v, t = positions.copy(), np.zeros(positions.shape), 0.0
    while t < cutoff / 7:
        v += 0.01 * forces(x)
        x += 0.01 * v
        t += 0.01
    return x, 0.5 * np.einsum("ij,ij", v, v)


def _thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    c, d = np.zeros(n), np.zeros(n)
    c[0], d[0] = upper / diagonal, rhs[0] / diagonal
    for i in range(1, n):
        pivot = diagonal - lower * c[i - 1]
        c[i] = upper / pivot
        d[i] = (rhs[i] - lower * d[i - 1]) / pivot
    for i in reversed(range(n - 1)):
        d[i] -= c[i] * d[i + 1]
    return d


def crank_nicolson(diffusivity, steps):
    x = np.linspace(0, 1, 8)
    u = np.sin(np.pi * x)
    r = diffusivity * 0.01 / (x[1] - x[0]) ** 2 / 2
    for _ in range(steps):
        u[1:-1] = _thomas(-r, 1 + 2 * r, -r, u[1:-1] + r * np.diff(u, 2))
    return u


def laplace(top, source):
    n = 7
    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
    x -= top / 4
    charge = source * np.exp(-10 * (x**2 + (y - 0.5) ** 2))
    phi = np.zeros((n, n))
    phi[0, :] = top
    inner = phi[1:-1, 1:-1]
    converged = False
    while not converged:
        new = (phi[2:, 1:-1] + phi[:-2, 1:-1] + phi[1:-1, 2:] + phi[1:-1, :-2]) / 4
        new += charge[1:-1, 1:-1]
        converged = np.abs(new - inner).max() < 1e-12
        inner[:] = new
    return phi


def burgers(u0, t_end):
    u, dx, t = np.array(u0), 1 / u0.size, 0.0
    while t < t_end:
        dt = min(0.4 * dx / np.max(np.abs(u)), t_end - t + 1e-9)
        right = np.roll(u, -1)
        flux = np.where(u + right > 0, u**2, right**2) / 2
        flux[(u < 0) & (right > 0)] = 0
        u -= dt / dx * (flux - np.roll(flux, 1))
        t += dt
    return u


def plucked_string(shape, speed, steps):
    previous, current, following = shape.copy(), shape.copy(), np.zeros(len(shape))
    pickup = np.zeros(steps)
    for n in range(steps):
        curvature = current[2:] - 2 * current[1:-1] + current[:-2]
        following[1:-1] = 2 * current[1:-1] - previous[1:-1] + speed**2 * curvature
        following[0] = following[-1] = 0
        previous, current, following = current, following, previous
        pickup[n] = current[2]
    return pickup


def split_step_schroedinger(stiffness, steps):
    x = np.linspace(-4, 4, 16, endpoint=False)
    k = 2 * np.pi * np.fft.fftfreq(x.size, x[1] - x[0])
    psi = np.exp(-((x - 1) ** 2)).astype(complex)
    psi /= np.linalg.norm(psi)
    for _ in range(steps):
        psi *= np.exp(-0.05j * (stiffness * x**2 + abs(psi) ** 2))
        psi = np.fft.ifft(np.exp(-0.025j * k**2) * np.fft.fft(psi))
    return np.real(np.vdot(psi, x * psi))


def integrate_and_fire(current, threshold):
    v, resting, spikes = 0.0, 0, 0
    trace = np.zeros(len(current))
    for t, drive in enumerate(current):
        if resting:
            resting -= 1
        else:
            v += 0.3 * (abs(drive) * 3 - v)
            if v >= threshold:
                v, resting, spikes = 0, 2, spikes + 1
        trace[t] = v
    return trace, spikes
