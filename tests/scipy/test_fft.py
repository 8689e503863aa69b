"""`scipy.fft` on traced arrays."""

import itertools

import numpy as np
import pytest
from scipy import fft

import defgrad as dg
from tests.scipy.agreement import agrees

X, Y = np.random.default_rng(0).normal(size=(2, 4, 5))
NORMS = [None, "ortho", "forward"]


def test_fourier_transforms():
    def transforms(x, y, d):
        z = x + 1j * y
        return [
            fft.fft(z, 7, norm="ortho", workers=-1),
            fft.ifft2(z, overwrite_x=False),
            fft.irfft(fft.rfft(x, axis=0), 3, 0, "forward"),
            fft.irfftn(fft.rfftn(x, (3, -1), (1, 0))),
            fft.hfft(z),
            fft.hfftn(z, (3, 6), norm="ortho"),
            fft.ihfft2(x),
            fft.fftshift(x) * fft.fftfreq(5, d),
            fft.fht(x, 0.1, 0.5, 0.2, 0.3),
            fft.ifht(x, 0.1, 0.5, bias=-0.2),
        ]

    agrees(transforms, X, Y, 0.5, thorough=False)


def test_each_type_of_cosine_and_sine_transform():
    cases = itertools.product([fft.dct, fft.idct, fft.dst, fft.idst], [1, 2, 3, 4])
    cases = list(zip(cases, itertools.cycle(NORMS), strict=False))
    agrees(lambda x: [f(x, type, norm=norm) for (f, type), norm in cases], X, thorough=False)


def test_cosine_and_sine_transforms_along_several_axes():
    def transforms(x, y):
        return [
            fft.dctn(x * y, 1, norm="ortho", orthogonalize=False),
            fft.idstn(x, 2, s=(6, 3), axes=(1, 0), orthogonalize=True),
            fft.dct(x + 1j * y, n=3, axis=0),
        ]

    agrees(transforms, X, Y, thorough=False)


def test_a_cosine_transform_under_every_transform():
    agrees(lambda x: fft.dct(x * x, 4), X[0])


def test_a_long_transform_in_single_precision():
    x = np.random.default_rng(0).normal(size=2**17).astype(np.float32)
    result = dg.defn(lambda x: fft.dct(x, norm="ortho"))(x)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, fft.dct(x, norm="ortho"), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: fft.dct(x, 5), ValueError, "1, 2, 3 or 4"),
        (lambda x: fft.dst(x, norm="unit"), ValueError, "norm"),
        (lambda x: fft.rfft(1j * x), TypeError, "real signal"),
        (lambda x: fft.fft(x, plan=1), dg.TraceError, "plan"),
        (lambda x: fft.fht(x, x[0, 0], 0), dg.TraceError, "dln"),
        (lambda x: fft.dct(x[x > 0]), dg.TraceError, "depends on the data"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        dg.defn(call)(X)
