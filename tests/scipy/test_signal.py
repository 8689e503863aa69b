"""`scipy.signal` on traced arrays."""

import numpy as np
import pytest
from scipy import signal

import defgrad as dg
from tests.scipy.agreement import agrees

rng = np.random.default_rng(0)
X, IMAGE, KERNEL = rng.normal(size=(2, 20)), rng.normal(size=(4, 5)), rng.normal(size=(2, 3))
B, A = signal.butter(2, 0.4)
SOS = signal.butter(3, 0.4, output="sos")


def test_lfilter():
    agrees(lambda b, a, x, zi: signal.lfilter(b, 2 * a, x, zi=zi), B, A, X, [[0.3, -0.2]])


def test_other_recursive_filters():
    def filtered(b, a, x, sos, zi):
        sos = sos / sos[:, 3:4]
        return [
            signal.lfilter(b, 2.0, x.T, 0, zi[0]),
            signal.lfilter([1 - a[1]], [1, a[1]], x[0]),
            signal.lfilter_zi(b[:2], a),
            signal.sosfilt(sos, x.T, 0, zi),
            signal.sosfilt_zi(sos),
        ]

    agrees(filtered, B, A, X, SOS, rng.normal(size=(2, 2, 2)), thorough=False)


def test_filtfilt():
    agrees(lambda b, a, x: signal.filtfilt(b, a, x), B, A, X[0], thorough=False)


def test_filtering_both_ways_pads_as_scipy_does():
    def filtered(x, sos):
        return [
            # A first-order section shortens the default margin, and here that is traced.
            signal.sosfiltfilt(sos, x),
            signal.sosfiltfilt(SOS, x.T, 0, "even"),
            signal.filtfilt(B, A, x, padtype=None),
            signal.filtfilt(B, 1, x, padtype="constant", padlen=4),
        ]

    for ours, theirs in zip(dg.defn(filtered)(X, SOS), filtered(X, SOS), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-13)


def test_the_gradient_of_a_long_filter_is_the_filter_run_backwards():
    x, g = rng.normal(size=(2, 10**5))
    gradient = dg.grad(lambda x: signal.sosfilt(SOS, x) @ g)(x)
    np.testing.assert_allclose(gradient, signal.sosfilt(SOS, g[::-1])[::-1], atol=1e-12)


def test_convolutions():
    def convolved(x, k):
        return [
            signal.convolve(k, x, "same"),
            signal.correlate(k + 1j, x * 1j, "valid", "direct"),
            signal.correlate(x[0], k[0], method="fft"),
            signal.oaconvolve(x[:2], k, "same", axes=1),
            signal.convolve2d(x, k, "same", fillvalue=k[0, 0]),
            signal.convolve2d(k, x, boundary="wrap"),
            signal.correlate2d(x, k, "same", "symm"),
        ]

    agrees(convolved, IMAGE, KERNEL, thorough=False)


def test_convolution_under_every_transform():
    agrees(lambda x, k: [signal.convolve2d(x, k), signal.fftconvolve(x, k)], IMAGE, KERNEL)


def test_integers_stay_exact():
    x = np.array([2**40 + 1, 3, -5])
    assert dg.defn(lambda x: signal.convolve(x, [2**20 + 1, 1]))(x).tolist() == (
        np.convolve(x, [2**20 + 1, 1]).tolist()
    )


def test_savgol_filter_and_hilbert():
    def filtered(x, delta):
        return [
            signal.savgol_filter(x, 11, 3, 1, delta),
            signal.savgol_filter(x.T, 4, 2, axis=0),
            signal.savgol_filter(x, 6, 2, mode="constant", cval=delta),
            signal.hilbert(x),
            signal.hilbert(x.T, 7, 0),
        ]

    agrees(filtered, X, 0.5, thorough=False)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: signal.lfilter(B, 0 * x[0, :2], x), ValueError, r"a\[0\]"),
        (lambda x: signal.lfilter(B, A, x, zi=[0.0, 0.0]), ValueError, r"\(2, 2\)"),
        (lambda x: signal.sosfilt(x[:, :6], x), ValueError, "must be 1"),
        (lambda x: signal.lfilter_zi(B, [x[0, 0], -x[0, 0]]), ValueError, "steady state"),
        (lambda x: signal.filtfilt(B, A, x[:, :9]), ValueError, "padlen"),
        (lambda x: signal.filtfilt(B, A, x, method="gust"), dg.TraceError, "method='gust'"),
        (lambda x: signal.convolve(x, x.T, "valid"), ValueError, "fit inside"),
        (lambda x: signal.savgol_filter(x, 21, 2), ValueError, "must fit"),
        (lambda x: signal.hilbert(1j * x), ValueError, "real signal"),
        (lambda x: signal.lfilter(B, A, x[x > 0]), dg.TraceError, "depends on the data"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(X)
