"""A seeded sweep of arguments against PyTorch: values, and gradients under random cotangents."""

import numpy as np
import pytest

import defgrad as dg

torch = pytest.importorskip("torch")


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value):
        return self.one(None, value)

    def shape(self, least, most):
        return tuple(self.rng.integers(2, 5, self.rng.integers(least, most + 1)).tolist())

    def real(self, *shape):
        return np.asarray(2 * self.rng.standard_normal(shape))

    def unit(self, *shape):
        return np.asarray(self.rng.uniform(0.05, 1, shape))

    def reduction(self):
        return {"reduction": self.one("mean", "sum", "none")}


class Fixed:
    """An array that PyTorch cannot differentiate by."""

    def __init__(self, array):
        self.array = array


def activation(d):
    x = d.real(*d.shape(0, 3))
    x[d.rng.random(x.shape) < 0.2] = 0
    axis = {"axis": int(d.rng.integers(-1, max(x.ndim, 1)))}
    return d.one(
        ("relu", [x], {}),
        ("leaky_relu", [x, d.one(0.01, -0.5, 3)], {}),
        ("elu", [x, d.one(1.0, 0.3)], {}),
        ("sigmoid", [x], {}),
        ("softplus", [x, d.one(1, 0.5, -2), d.one(20, 1)], {}),
        ("gelu", [x], {"approximate": d.one("none", "tanh")}),
        ("silu", [x], {}),
        ("softmax", [x], axis),
        ("log_softmax", [x], axis),
    )


def layer(d):
    index = d.rng.integers(0, 4, d.shape(0, 2))
    options = {"padding_idx": d.one(None, 1, -1), "scale_grad_by_freq": d.one(False, True)}
    return d.one(
        ("linear", [d.real(*d.shape(0, 2), 3), d.real(4, 3), d.maybe(d.real(4))], {}),
        ("linear", [d.real(*d.shape(0, 2), 3), d.real(3)], {}),
        ("embedding", [index, d.real(4, 3)], options),
    )


def trailing_norm(d):
    lanes, eps = d.shape(1, 2), {"eps": d.one(1e-5, 0.3)}
    x, weight = d.real(*d.shape(0, 2), *lanes), d.maybe(d.real(*lanes))
    return d.one(
        ("layer_norm", [x, lanes, weight, d.maybe(d.real(*lanes))], eps),
        ("rms_norm", [x, lanes, weight], d.one({}, eps)),
    )


def channel_norm(d):
    x, affine = d.real(3, 6, *d.shape(0, 2)), [d.maybe(d.real(6)), d.maybe(d.real(6))]
    running, eps = [Fixed(d.real(6)), Fixed(d.unit(6))], {"eps": d.one(1e-5, 0.3)}
    return d.one(
        ("group_norm", [x, d.one(1, 2, 3), d.real(6), affine[1]], eps),
        ("batch_norm", [x, *running, *affine, d.one(False, True), d.one(0.1, 0.7)], eps),
        ("batch_norm", [x, *d.one(running, [None, None]), *affine, True], eps),
    )


def label_loss(d):
    rest = d.shape(0, 3)
    x, y = d.real(*rest[:1], 5, *rest[1:]), np.asarray(d.rng.integers(0, 5, rest))
    options = {**d.reduction(), "weight": d.maybe(Fixed(d.unit(5)))}
    ignored, smoothing = d.one(-100, 2, 7), {"label_smoothing": d.one(0.0, 0.0, 0.3, 1.0)}
    y.flat[1::3] = ignored
    return d.one(
        ("nll_loss", [x, y], {**options, "ignore_index": ignored}),
        ("cross_entropy", [x, y], {**options, **smoothing, "ignore_index": ignored}),
        ("cross_entropy", [x, y], {**options, **smoothing, "ignore_index": ignored}),
        ("cross_entropy", [x, d.unit(*x.shape)], {**options, **smoothing}),
    )


def pointwise_loss(d):
    shape = d.shape(0, 3)
    pair = [d.real(*shape), d.unit(*shape)]
    options = d.one(d.reduction(), d.reduction(), {"size_average": False}, {"reduce": False})
    factors = {name: d.maybe(Fixed(d.unit(*shape[-1:]))) for name in ("weight", "pos_weight")}
    return d.one(
        ("mse_loss", pair, options),
        ("mse_loss", pair, {**d.reduction(), "weight": d.unit(*shape)}),
        ("l1_loss", pair, {**d.reduction(), "weight": d.maybe(d.unit(*shape))}),
        ("smooth_l1_loss", pair, {**options, "beta": d.one(1.0, 0.0, 2.5)}),
        ("binary_cross_entropy_with_logits", pair, {**options, **factors}),
        ("binary_cross_entropy_with_logits", pair, {**options, **factors}),
    )


def attention(d):
    batch, shared = d.shape(0, 2), d.one(1, 2, 4)
    (length, keys), grouped = d.one((3, 3), (2, 5), (5, 2)), shared == 2 or d.one(False, True)
    q, k, v = (
        d.real(*batch, *shape) for shape in ((4, length, 3), (shared, keys, 3), (shared, keys, 2))
    )
    allowed = d.rng.random(d.one((length, keys), (4, length, keys), (length, 1))) < 0.6
    mask = d.one(None, allowed, np.where(allowed, d.real(*allowed.shape), -np.inf))
    options = {"is_causal": mask is None and d.one(False, True), "scale": d.maybe(0.7)}
    return "scaled_dot_product_attention", [q, k, v, mask], {**options, "enable_gqa": grouped}


def instance_norm(d):
    x, affine = d.real(d.one(1, 3), 2, *d.shape(1, 3)), [d.maybe(d.real(2)), d.maybe(d.real(2))]
    running, eps = [Fixed(d.real(2)), Fixed(d.unit(2))], {"eps": d.one(1e-5, 0.3)}
    return d.one(
        ("instance_norm", [x, None, None, *affine], eps),
        ("instance_norm", [x, *running, *affine, True, d.one(0.1, 0.7)], eps),
        ("instance_norm", [x, *running, *affine, False], eps),
    )


def direction(d):
    shape = d.shape(2, 3)
    x, other = d.real(*shape), d.real(*d.one(shape, shape[1:], (*shape[:-1], 1)))
    options = {"axis": d.one(0, 1, -1, (0, -1)), "eps": d.one(1e-12, 3.0)}
    return d.one(
        ("normalize", [x, d.one(1, 2, 3, 0.5, np.inf)], options),
        ("cosine_similarity", [x, other], {"axis": d.one(0, 1, -1)}),
    )


def divergence(d):
    shape = d.shape(1, 3)
    x, y = d.real(*shape), d.unit(*shape)
    options = d.one(d.reduction(), {"reduction": "batchmean"}, {"size_average": False})
    huber = {**d.reduction(), "delta": d.one(1.0, 0.3, 2.5), "weight": d.maybe(d.unit(*shape))}
    return d.one(
        ("kl_div", [x, d.one(y, y[0, ...])], options),
        ("kl_div", [x, np.log(y)], {**options, "log_target": True}),
        ("huber_loss", [x, y], huber),
    )


def is_variable(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def call(function, args, options, variables, convert):
    remaining = iter(variables)

    def filled(x):
        if is_variable(x):
            return next(remaining)
        x = x.array if isinstance(x, Fixed) else x
        return convert(x) if isinstance(x, np.ndarray) else x

    args = [filled(x) for x in args]
    return function(*args, **{name: filled(x) for name, x in options.items()}), args


CASES = {
    activation: 22,
    layer: 10,
    trailing_norm: 8,
    channel_norm: 12,
    label_loss: 24,
    pointwise_loss: 18,
    attention: 12,
    instance_norm: 6,
    direction: 10,
    divergence: 12,
}


@pytest.mark.filterwarnings("ignore:size_average and reduce", "ignore:reduction. 'mean' divides")
@pytest.mark.parametrize(
    ("family", "seed"), [(family, seed) for family, count in CASES.items() for seed in range(count)]
)
def test_value_and_gradients(family, seed):
    draw = Draw([seed, len(family.__name__)])
    name, args, options = family(draw)
    variables = [x for x in [*args, *options.values()] if is_variable(x)]

    leaves = [torch.tensor(x, requires_grad=True) for x in variables]
    renamed = {"dim" if key == "axis" else key: x for key, x in options.items()}
    value, used = call(getattr(torch.nn.functional, name), args, renamed, leaves, torch.tensor)
    cotangent = draw.real(*value.shape)
    wanted = [value.detach(), *torch.autograd.grad(value, leaves, torch.tensor(cotangent))]
    if name in ("batch_norm", "instance_norm"):
        wanted += [x for x in used[1:3] if x is not None]

    @dg.defn
    def ours(variables, cotangent):
        def results(*xs):
            return dg.tree.leaves(call(getattr(dg.nn, name), args, options, xs, np.asarray)[0])

        value, pull_back = dg.vjp(lambda *xs: results(*xs)[0], *variables)
        return value, *pull_back(cotangent), *results(*variables)[1:]

    for got, right in zip(ours(variables, cotangent), wanted, strict=True):
        np.testing.assert_allclose(
            np.asarray(got),
            right.numpy(),
            rtol=1e-9,
            atol=1e-11,
            strict=True,
            err_msg=f"{name} {options}",
        )
