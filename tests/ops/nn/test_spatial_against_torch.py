"""A seeded sweep of convolution and pooling arguments against PyTorch, under random cotangents."""

import numpy as np
import pytest

import defgrad as dg

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.parametrize("seed", range(6))


def draw(rng, low, high, rank):
    """One integer from `low` to `high` for each axis."""
    return tuple(rng.integers(low, np.add(high, 1), rank).tolist())


def shape_with(rng, channels, lengths):
    return (*([2] if rng.random() < 0.8 else []), channels, *lengths)


def assert_agrees(rng, name, arrays, **options):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    wanted = getattr(torch.nn.functional, name)(*tensors, **options)
    y, *indices = wanted if isinstance(wanted, tuple) else [wanted]
    g = rng.standard_normal(y.shape)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(g))

    @dg.defn
    def ours(arrays, g):
        f = lambda *arrays: dg.tree.leaves(getattr(dg.nn, name)(*arrays, **options))
        return f(*arrays), dg.vjp(lambda *arrays: f(*arrays)[0], *arrays)[1](g)

    for got, theirs in zip(dg.tree.leaves(ours(arrays, g)), [y, *indices, *gradients], strict=True):
        np.testing.assert_allclose(
            np.asarray(got),
            theirs.detach().numpy(),
            1e-11,
            1e-11,
            err_msg=str(options),
            strict=True,
        )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(seed, transposed):
    rng, rank = np.random.default_rng([seed, transposed]), seed % 3 + 1
    groups, depth, width = draw(rng, 1, 3, 3)
    sizes, stride, dilation = draw(rng, 1, 4, rank), draw(rng, 1, 3, rank), draw(rng, 1, 2, rank)
    options = {"stride": stride, "padding": draw(rng, 0, 2, rank), "dilation": dilation}
    if transposed:
        options["output_padding"] = draw(rng, 0, np.maximum(stride, dilation) - 1, rank)
    elif seed % 4 == 0:
        options |= {"stride": 1, "padding": "same"}
    x = shape_with(rng, groups * depth, draw(rng, 7, 9, rank))
    w = (groups * depth, width, *sizes) if transposed else (groups * width, depth, *sizes)
    arrays = [rng.standard_normal(shape) for shape in (x, w, groups * width)]
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    assert_agrees(rng, name, arrays, groups=groups, **options)


def pooling(rng, rank):
    sizes = draw(rng, 1, 4, rank)
    return {
        "kernel_size": sizes,
        "stride": draw(rng, 1, 4, rank) if rng.random() < 0.7 else sizes,
        "padding": draw(rng, 0, np.floor_divide(sizes, 2), rank),
        "ceil_mode": bool(rng.random() < 0.5),
    }


def test_max_pool_with_ties_and_nans(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    shape = shape_with(rng, 2, draw(rng, 7, 10, rank))
    x = rng.choice(
        [-np.inf, -1.0, 0.0, 1.0, np.inf, np.nan], shape, p=[0.4, 0.2, 0.2, 0.1, 0.05, 0.05]
    )
    options = pooling(rng, rank) | {"dilation": draw(rng, 1, 2, rank), "return_indices": True}
    assert_agrees(rng, f"max_pool{rank}d", [x], **options)


def test_avg_pool(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    x = rng.standard_normal(shape_with(rng, 2, draw(rng, 4, 9, rank)))
    options = pooling(rng, rank) | {"count_include_pad": seed % 2 == 0}
    if rank > 1 and seed > 3:
        options["divisor_override"] = 5
    assert_agrees(rng, f"avg_pool{rank}d", [x], **options)


def test_adaptive_avg_pool(seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    x = rng.standard_normal(shape_with(rng, 2, draw(rng, 1, 9, rank)))
    x.flat[0] = np.nan
    assert_agrees(rng, f"adaptive_avg_pool{rank}d", [x], output_size=draw(rng, 1, 5, rank))


def test_unfold(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape_with(rng, 2, draw(rng, 7, 9, 2)))
    options = {name: draw(rng, 1, 3, 2) for name in ("kernel_size", "dilation", "stride")}
    assert_agrees(rng, "unfold", [x], padding=draw(rng, 0, 2, 2), **options)
