"""Convolutions, pooling and windows, against loops over the windows in NumPy."""

import functools

import numpy as np

import defgrad as dg
from defgrad import nn
from tests.table.row import Op, bools, cplx, ints, real


def _spaced(x, steps):
    shape = [max((n - 1) * step + 1, 0) for n, step in zip(x.shape, steps, strict=True)]
    result = np.zeros(shape, x.dtype)
    result[tuple(slice(None, None, step) for step in steps)] = x
    return result


def _windows(x, window, strides=1, padding=(0, 0), dilation=1, fill=0):
    """Every window, with its elements along the last axis."""
    padding = np.broadcast_to(padding, (x.ndim, 2))
    strides, dilation = np.broadcast_to(strides, x.ndim), np.broadcast_to(dilation, x.ndim)
    x = np.pad(x, np.maximum(padding, 0), constant_values=fill)
    crops = np.maximum(-padding, 0)
    x = x[tuple(slice(low, n - high) for n, (low, high) in zip(x.shape, crops, strict=True))]
    views = np.lib.stride_tricks.sliding_window_view(x, (np.array(window) - 1) * dilation + 1)
    views = views[tuple(slice(None, None, step) for step in (*strides, *dilation))]
    return views.reshape(*views.shape[: x.ndim], np.prod(window))


def _conv(x, w, strides=1, padding=(0, 0), spacing=1, dilation=1, groups=1, batch_groups=1):
    rank = x.ndim - 2
    strides, spacing, dilation = (
        (1, 1, *np.broadcast_to(steps, rank)) for steps in (strides, spacing, dilation)
    )
    padding = [(0, 0), (0, 0), *np.broadcast_to(padding, (rank, 2))]
    patches = _windows(_spaced(x, spacing), (1, 1, *w.shape[2:]), strides, padding, dilation)
    inputs = np.split(patches, groups, 1) if groups > 1 else np.split(patches, batch_groups)
    kernels = np.split(w.reshape(*w.shape[:2], -1), len(inputs))
    return np.concatenate(
        list(map(functools.partial(np.einsum, "nc...k,fck->nf..."), inputs, kernels)), 1
    )


def _conv_transpose1d(x, w, stride, low, high, groups):
    (batch, channels, length), (_, width, size) = x.shape, w.shape
    y = np.zeros((batch, groups * width, (length - 1) * stride + size), x.dtype)
    for c, i in np.ndindex(channels, length):
        first = c * groups // channels * width
        y[:, first : first + width, i * stride : i * stride + size] += x[:, c, i, None, None] * w[c]
    return y[..., low : y.shape[2] - high]


def _scattered(x, source, init, choose, *geometry):
    places = _windows(np.arange(x.size).reshape(x.shape), *geometry)
    chosen = np.take_along_axis(places, choose(_windows(x, *geometry), -1)[..., None], -1)
    result = np.full(x.size, init)
    np.add.at(result, chosen.ravel(), source.ravel())
    return result.reshape(x.shape)


def _leaky_sum(total, x):
    if x > 0:
        return 0.5 * total + x * x
    return total - np.sin(x)


def _folded(windows, init):
    fold = lambda elements: functools.reduce(_leaky_sum, elements, init)
    return np.apply_along_axis(fold, -1, windows)


_UNEVEN = (2, 3), (1, 2), [(1, 0), (-1, 2)], (2, 1)
_MODES = "full", "same", "valid"

ROWS = [
    Op(
        "conv_general",
        lambda x, w: dg.conv_general(
            x, w, (2, 1), [(2, -1), (0, 1)], (1, 2), (2, 1), ("HNWC", "WOHI", "CWHN"), 2
        ),
        real(6, 2, 3, 4),
        real(2, 6, 3, 2),
        oracle=lambda x, w: _conv(
            x.transpose(1, 3, 2, 0),
            w.transpose(1, 3, 0, 2),
            (2, 1),
            [(2, -1), (0, 1)],
            (1, 2),
            (2, 1),
            2,
        ).transpose(1, 2, 3, 0),
    ),
    Op(
        "conv_general batch groups complex",
        lambda x, w: dg.conv_general(x, w, (2,), "SAME", batch_group_count=2),
        cplx(6, 2, 6),
        cplx(4, 2, 3),
        oracle=lambda x, w: _conv(x, w, 2, (0, 1), batch_groups=2),
    ),
    Op(
        "conv1d conv_transpose1d",
        lambda w, x, b: (
            nn.conv1d(x, w, b, padding="same", groups=2),
            nn.conv_transpose1d(x, w, b, 3, [(1, 2)], groups=2),
        ),
        real(4, 2, 4),
        real(2, 4, 5),
        real(4),
        oracle=lambda w, x, b: (
            _conv(x, w, padding=(1, 2), groups=2) + b[:, None],
            _conv_transpose1d(x, w, 3, 1, 2, 2) + b[:, None],
        ),
    ),
    Op(
        "conv3d unfold",
        lambda x, w: (nn.conv3d(x, w, stride=(1, 2, 1), padding=(1, 0, 0)), nn.unfold(x, (2, 3))),
        real(2, 3, 4, 3),
        real(3, 2, 2, 2, 2),
        oracle=lambda x, w: (
            _conv(x[None], w, (1, 2, 1), [(1, 1), (0, 0), (0, 0)])[0],
            _windows(x, (1, 1, 2, 3)).transpose(0, 1, 4, 2, 3).reshape(2, 18, 3),
        ),
    ),
    Op(
        "empty convolutions and windows",
        lambda x, y, w: (
            nn.conv1d(x, w),
            nn.conv_transpose1d(y, w[:0]),
            nn.max_pool1d(x, 2),
            nn.avg_pool1d(y, 2),
            dg.window_prod(x, (1, 2, 2)),
            dg.window_min(x, (2, 1, 1)),
            dg.window_reduce(x, 0, dg.add, (1, 1, 2)),
        ),
        real(0, 2, 4),
        real(2, 0, 4),
        real(3, 2, 2),
        oracle=lambda *_: tuple(
            map(
                np.zeros,
                [(0, 3, 3), (2, 2, 5), (0, 2, 2), (2, 0, 2), (0, 1, 3), (0, 2, 4), (0, 2, 3)],
            )
        ),
    ),
    Op(
        "convolve correlate",
        lambda a, v: (np.convolve(a, v), np.convolve(v, a, "same"), np.correlate(v, a, "same")),
        cplx(5),
        cplx(4),
    ),
    Op(
        "convolve correlate integers",
        lambda a, v, p: [
            *(
                f(x, y, mode)
                for f in (np.convolve, np.correlate)
                for x, y in ((a, v), (v, a))
                for mode in _MODES
            ),
            np.convolve(p, p),
        ],
        ints(-9, 9, 5),
        ints(-9, 9, 2),
        bools(4),
    ),
    Op(
        "window_sum window_mean window_prod",
        lambda x: [f(x, *_UNEVEN) for f in (dg.window_sum, dg.window_mean, dg.window_prod)],
        cplx(4, 7),
        oracle=lambda x: [
            _windows(x, *_UNEVEN).sum(-1),
            _windows(x, *_UNEVEN).mean(-1),
            _windows(x, *_UNEVEN, 1).prod(-1),
        ],
    ),
    Op(
        "window_max window_min",
        lambda x: (dg.window_max(x, *_UNEVEN) ** 2, dg.window_min(x, (2, 2), 2) ** 2),
        real(4, 7),
        oracle=lambda x: (
            _windows(x, *_UNEVEN, -np.inf).max(-1) ** 2,
            _windows(x, (2, 2), 2).min(-1) ** 2,
        ),
    ),
    Op(
        "windows of integers and bools",
        lambda x, p: (
            dg.window_sum(x, (3,)),
            dg.window_mean(x, (3,)),
            dg.window_max(x, (3,), 2, "same"),
            dg.window_min(p, (2,)),
            dg.window_sum(p, (2,)),
        ),
        ints(-128, 128, 7, dtype=np.int8),
        bools(6),
        oracle=lambda x, p: (
            _windows(x, (3,)).sum(-1),
            _windows(x, (3,)).mean(-1),
            _windows(x, (3,), 2, (1, 1), fill=-128).max(-1),
            _windows(p, (2,)).min(-1),
            _windows(p, (2,)).sum(-1),
        ),
    ),
    Op(
        "window_scatter_max window_scatter_min",
        lambda x, source, init: [
            f(x, source, init, (2, 3), (1, 2)) ** 2
            for f in (dg.window_scatter_max, dg.window_scatter_min)
        ],
        real(3, 7),
        real(2, 3),
        real(),
        oracle=lambda x, source, init: [
            _scattered(x, source, init, f, (2, 3), (1, 2)) ** 2 for f in (np.argmax, np.argmin)
        ],
    ),
    Op(
        "window_reduce",
        lambda x, init: (
            dg.window_reduce(x, init, _leaky_sum, (2, 1), 2, [(1, 0), (0, 0)]),
            dg.window_reduce(x, init, _leaky_sum, (1, 17)),
        ),
        real(3, 18),
        real(),
        oracle=lambda x, init: (
            _folded(_windows(x, (2, 1), 2, [(1, 0), (0, 0)], fill=init), init),
            _folded(_windows(x, (1, 17)), init),
        ),
    ),
    Op(
        "sliding_window_view",
        lambda x: (
            dg.sliding_window_view(x, 3, 1, step=4),
            np.lib.stride_tricks.sliding_window_view(x, (17, 2, 2), (-1, 0, 1)),
            np.lib.stride_tricks.sliding_window_view(x, (0, 2)),
        ),
        real(3, 19),
        oracle=lambda x: (
            np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::4],
            np.lib.stride_tricks.sliding_window_view(x, (17, 2, 2), (-1, 0, 1)),
            np.lib.stride_tricks.sliding_window_view(x, (0, 2)),
        ),
    ),
    Op(
        "pooling",
        lambda x: (
            nn.max_pool2d(x, 3, 2, 1),
            nn.avg_pool2d(x, 2, divisor_override=3),
            nn.adaptive_avg_pool2d(x, (2, None)),
        ),
        real(2, 5, 4),
        oracle=lambda x: (
            _windows(x, (1, 3, 3), (1, 2, 2), [(0, 0), (1, 1), (1, 1)], fill=-np.inf).max(-1),
            _windows(x, (1, 2, 2), (1, 2, 2)).sum(-1) / 3,
            np.stack([x[:, :3].mean(1), x[:, 2:].mean(1)], 1),
        ),
    ),
]
