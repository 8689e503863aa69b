"""Random functions of two vectors, with branches and loops, for the property tests."""

import numpy as np

import defgrad as dg
from defgrad import nn

SIZE = 3
_MATRIX = np.random.default_rng(0).standard_normal((SIZE, SIZE)) / 2
#: Cheap, and smooth almost everywhere.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: dg.sin(a * b),
    lambda a, b: dg.tanh(a) - 0.5 * b[::-1],
    lambda a, b: dg.cos(a @ _MATRIX) * b.mean(),
    lambda a, b: dg.where(a > 0.1, dg.sqrt(a), b),
    lambda a, b: dg.maximum(a, 0.3 - b) * 1.0 + 0.0,
    lambda a, b: a.at[b.argmax()].set(b.min()),
    lambda a, b: a[b.argsort()] - a[(b.argmin() + 1) % SIZE],
    lambda a, b: dg.tanh(dg.outer(a, b)).T.sum(0),
    lambda a, b: dg.custom_grad(dg.sin(a), [a], lambda g: [g * dg.cos(a)]) + b,
]


def _finite(x):
    return dg.where(dg.isnan(x), 0.5, dg.tanh(x))


def _image(a, b):
    """One example, with three channels of length six."""
    return dg.concat([dg.outer(a, b), a[:, None] - b], axis=1)[None]


def _convolution(rng):
    size, stride, padding, dilation = rng.integers([2, 1, 0, 1], [4, 3, 2, 3]).tolist()
    kernel = rng.standard_normal((SIZE, SIZE, size))

    def step(a, b):
        weights = kernel * dg.tanh(b)[:, None, None]
        return nn.conv1d(_image(a, b), weights, a, stride, padding, dilation).sum((0, 2))

    return step


def _depthwise(rng):
    size, stride = rng.integers([2, 1], [4, 3]).tolist()

    def step(a, b):
        # Unoptimised, XLA spreads one group's NaN to the others. So all groups get one, or none.
        image, kernel = _finite(_image(a, b)), _finite(dg.outer(b, a))[:, None, :size]
        return nn.conv1d(image, kernel, stride=stride, groups=SIZE).mean((0, 2)) @ _MATRIX + a

    return step


def _transposed_convolution(rng):
    # The kernel is finite: whether the zeros between two inputs spoil a NaN tap is left open.
    kernel, stride = rng.standard_normal((SIZE, SIZE, rng.integers(2, 5))), int(rng.integers(2, 4))
    return lambda a, b: dg.sin(nn.conv_transpose1d(_image(a, b), kernel, None, stride)).sum((0, 2))


def _windows(rng):
    pool = rng.choice([nn.max_pool1d, nn.avg_pool1d])
    size, stride = rng.integers([2, 1], [4, 3]).tolist()
    return lambda a, b: pool(nn.max_pool1d(_image(a, b), 2, 1), size, stride, 1).sum((0, 2))


def _sort(rng):
    descending = bool(rng.integers(2))
    return lambda a, b: dg.sort(dg.concat([a, b]), descending=descending)[::2] + a[b.argsort()]


def _norm_and_logistic(rng):
    def formulas(a, b):
        return dg.linalg.norm(a) ** 2 * b + dg.exp(-b) / (1 + dg.exp(-b))

    # The derivative is taken at finite operands, since elsewhere the recognised forms' is better.
    return lambda a, b: formulas(_finite(a), _finite(b)) + formulas(*dg.stop_grad((a, b)))


def _singular_values(rng):
    matrix = rng.standard_normal((4, SIZE))
    return lambda a, b: dg.linalg.svdvals(matrix + dg.tanh(a * b))


def _log_determinant(rng):
    nugget = (1 + rng.random()) * np.eye(SIZE)

    def step(a, b):
        u = dg.tanh(a * b)
        return dg.log(dg.diagonal(dg.linalg.cholesky(dg.outer(u, u) + nugget)))

    return step


def _power(rng):
    exponent = float(rng.choice([0.5, 1.5, -0.75, 2.25]))
    return lambda a, b: dg.abs(a) ** exponent + (b + 3) ** 0.5


def _key_chain(rng):
    links = int(rng.integers(1, 4))

    def step(a, b):
        key = dg.random.key((a > b).sum())
        for _ in range(links):
            key, _ = dg.random.split(key)
        return a * dg.random.uniform(key, (SIZE,))

    return step


def _matrix_chain(rng):
    left, right = rng.standard_normal((2, SIZE, SIZE))

    def step(a, b):
        x, y = left + a / 2, right + b / 2
        return x @ y.T @ x @ b / 9 + dg.trace(x @ y)

    return step


def _stacked_product(rng):
    matrix = rng.standard_normal((SIZE, SIZE))
    return lambda a, b: (_image(a, b).reshape(2, SIZE, SIZE) @ (matrix + b)).sum((0, 1))


def _split(rng):
    cut = int(rng.integers(1, 6))

    def step(a, b):
        left, right = dg.split(dg.sin(_image(a, b)[0]), [cut], axis=1)
        return dg.cos(left).sum(1) * dg.sin(right).sum(1) + dg.concat([a[:1], a[1:]])

    return step


def _recurrent_layer(rng):
    (left, right), reverse = rng.standard_normal((2, SIZE, SIZE)), bool(rng.integers(2))

    def step(a, b):
        u, w, rows = dg.tanh(left + a), dg.tanh(right + b), dg.tanh(_image(a, b)).reshape(6, 1, -1)
        cell = lambda h, row: (dg.tanh(dg.inner(h, u) + row @ w) * dg.cos(b), None)
        return dg.scan(cell, rows[0], rows, reverse=reverse)[0].sum(0)

    return step


def _sorting_recurrence(rng):
    """The sort keeps this loop out of a kernel."""
    matrix = rng.standard_normal((SIZE, SIZE))

    def step(a, b):
        w = dg.tanh(matrix + a)
        cell = lambda h, _: (dg.sort(dg.tanh(h @ w + b)), None)
        return dg.scan(cell, dg.tanh(dg.stack([a, b])), None, 3)[0].sum(0)

    return step


def _writes_in_place(rng):
    shift = int(rng.integers(SIZE))

    def step(a, b):
        def trip(i, state):
            x, total = state
            read = x[(i + shift) % SIZE]
            return x.at[i].set(dg.sin(total)), total + read * b[i]

        x, total = dg.fori_loop(0, SIZE, trip, (a, b[0]))
        return x + total

    return step


def _loop_nest(rng):
    """A triangular nest, which reads one long array and writes another under a branch."""
    stride = int(rng.integers(1, 9))

    def step(a, b):
        table = dg.sin(dg.arange(80) * a[0]) + b[1]

        def row(i, x):
            def cell(j, x):
                written = lambda: x.at[stride * i + j].set(dg.tanh(x[j] + table[i + j]))
                return dg.cond(x[i] > b[0], written, lambda: x)

            return dg.fori_loop(0, i, cell, x)

        x = dg.fori_loop(0, 4, row, dg.cos(dg.arange(70) * b[2]))
        return a + x[stride : stride + SIZE] + x.mean()

    return step


def _python_loop(rng):
    trips = int(rng.integers(6, 9))

    def step(a, b):
        for i in range(trips):
            a = dg.sin(a) + 0.1 * i * b
        return a

    return step


def _slope_of_a_nest(rng):
    rows = int(rng.integers(3, 6))

    def nest(a):
        def row(i, total):
            return dg.fori_loop(0, i, lambda j, t: dg.sin(t + a[j % SIZE]), total)

        return dg.fori_loop(0, rows, row, 0.5)

    return lambda a, b: dg.grad(nest)(_finite(a)) + b


def _list_in_a_loop(rng):
    weights = rng.standard_normal(18)

    def step(a, b):
        items = [dg.sin(a * weight) for weight in weights]
        return dg.fori_loop(0, 18, lambda i, x: dg.tanh(x + dg.stack(items)[i]), b)

    return step


def _chain_of_branches(rng):
    edges = np.sort(rng.standard_normal(4))

    def step(a, b, depth=0):
        if depth == len(edges):
            return a - b
        return dg.cond(a[0] < edges[depth], lambda: a * b, lambda: step(a, dg.cos(b), depth + 1))

    return step


def _softmax_and_maximum(rng):
    offsets = rng.standard_normal(SIZE)
    return lambda a, b: nn.softmax(a, 0) * (a * b + offsets).max()


def _many_rows(rng):
    rows, matrix = rng.standard_normal((48, SIZE)), rng.standard_normal((SIZE, 40))
    slope = dg.grad(lambda a: dg.tanh((rows + a) @ matrix).mean())
    # A second backward pass would read the product after its sum, which rules out blocks.
    return lambda a, b: a + slope(dg.stop_grad(a)) * b


#: `motif(rng)` is a step with a pattern that some pass looks for, in random sizes and constants.
MOTIFS = [
    *(_convolution, _sort, _power, _depthwise, _norm_and_logistic, _split),
    *(_transposed_convolution, _key_chain, _matrix_chain, _windows, _singular_values),
    *(_stacked_product, _recurrent_layer, _python_loop, _softmax_and_maximum),
    *(_writes_in_place, _loop_nest, _many_rows, _list_in_a_loop, _chain_of_branches),
    *(_slope_of_a_nest, _sorting_recurrence, _log_determinant),
]


def random_function(rng, depth=2, steps=STEPS):
    if depth == 0:
        return steps[rng.integers(len(steps))]
    f, g, h = (random_function(rng, inner, steps) for inner in (depth - 1, depth - 1, 0))

    def branch(a, b):
        return dg.cond(a[0] > b[1], f, g, a, h(a, b))

    def loop(a, b):
        def step(state):
            x, y, clock = state
            return f(x, b), h(y, x), clock + 0.3 + dg.abs(dg.sin(x[0]))

        x, y, _ = dg.while_loop(lambda state: state[2] < 1 + b[0], step, (a, g(a, b), 0.0))
        return x - y

    def scan(a, b):
        carry, ys = dg.scan(
            lambda c, row: (f(c, row), h(c, b)), a, dg.stack([b, g(b, a), a]), reverse=depth == 1
        )
        return carry + ys[1]

    def checkpointed(a, b):
        return g(dg.checkpoint(f)(a, b), h(b, a))

    return [branch, loop, loop, scan, checkpointed][rng.integers(5)]
