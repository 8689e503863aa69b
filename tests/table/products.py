"""Products, Einstein summation and Fourier transforms."""

import jax
import numpy as np

import defgrad as dg
from tests.table.row import Op, bools, cplx, ints, real

_GENERAL = (((3, 0), (1, 2)), ((1,), (0,)))


def _einsums(*subscripts):
    return lambda *xs: [np.einsum(text, *xs) for text in subscripts]


def _lax_product(x, y):
    with jax.enable_x64():
        return np.asarray(jax.lax.dot_general(x, y, _GENERAL))


ROWS = [
    Op(
        "einsum of one",
        _einsums("iij", "iii->i", "iji->ij", "...j->...", "kji", "i...i", "aBa"),
        real(3, 3, 3),
    ),
    Op(
        "einsum of two",
        _einsums("bij,bjk->bik", "...ij,...jk", "bij,cjk->", "bij,bjk->kjib", "b...,c...k->...cb"),
        cplx(2, 1, 3),
        real(2, 3, 4),
    ),
    Op(
        "einsum of many",
        _einsums("i,ij,jk,k", "i,ij,jk,l->lj", "i,ij,kl,m->"),
        *(real(2), real(2, 3), real(3, 4), real(4)),
    ),
    Op("einsum empty", _einsums("ij,jk", "ij,ik->jk", "ij,jj->i"), real(1, 0), real(0, 0)),
    Op(
        "einsum integers",
        _einsums("ij,jk", "ij,kl->i"),
        ints(-9, 9, 2, 3, dtype=np.int8),
        bools(3, 2),
    ),
    Op("einsum bools", _einsums("ij,jk", "ij,ji"), bools(3, 3), bools(3, 3)),
    Op(
        "tensor products",
        lambda x, y: (
            *(np.tensordot(x, y, 0), np.tensordot(x, y), np.tensordot(x, y, ([2, 1], [1, 0]))),
            *(np.inner(x, y), np.vdot(x[0], y), np.kron(x, y), np.linalg.tensordot(x, y.T, axes=1)),
        ),
        cplx(2, 4, 3),
        cplx(4, 3),
    ),
    Op(
        "vector products",
        lambda x, y: (
            *(
                np.vecdot(x, y),
                np.linalg.vecdot(x, y, axis=-2),
                np.vecdot(y, y, axis=0),
                np.linalg.outer(y[0], y[1]),
            ),
            *(np.matvec(x[:, None], y), np.vecmat(y, x[:, None].mT), np.linalg.trace(x, offset=1)),
            *(np.linalg.diagonal(x), np.cross(x, y), np.cross(x.T, y[0], axisa=0, axisc=1)),
            np.linalg.cross(x.mT, y.T, axis=-2),
        ),
        cplx(2, 4, 3),
        cplx(4, 3),
    ),
    Op(
        "empty products",
        lambda x, y: (np.vecdot(x, y), np.kron(x, y), np.inner(x, y), np.vdot(x, y)),
        real(2, 0),
        real(0),
    ),
    Op(
        "dot_general with batches",
        lambda x, y: dg.dot_general(x, y, _GENERAL),
        *(real(2, 3, 4, 5), real(3, 5, 2, 2)),
        oracle=_lax_product,
    ),
    Op(
        "chains and powers",
        lambda a, b, v: (
            *(np.linalg.multi_dot([v, a, b, a.T, v]), np.linalg.multi_dot([a, b, b, a.T])),
            *(np.linalg.matrix_power(b + 3 * np.eye(3), n) for n in (0, 1, 5, -2)),
        ),
        *(real(2, 3), real(3, 3), real(2)),
    ),
    Op(
        "fft",
        lambda x: (
            *(np.fft.fft(x), np.fft.ifft(x, 7, 0, "ortho"), np.fft.fft(x, 3, norm="forward")),
            *(np.fft.irfft(x), np.fft.irfft(x, 5, 0), np.fft.hfft(x, 11, norm="ortho")),
            *(np.fft.fftshift(x), np.fft.ifftshift(x, -1)),
        ),
        cplx(4, 5),
    ),
    Op(
        "real fft",
        lambda x: (
            *(np.fft.rfft(x), np.fft.rfft(x, 6, 0, "forward"), np.fft.ihfft(x, 4), np.fft.fft2(x)),
            *(np.fft.rfft2(x, (3, 8)), np.fft.irfft2(x, norm="forward"), np.fft.rfft(x, 1)),
        ),
        real(4, 5),
    ),
    Op(
        "fft of many axes",
        lambda x: (
            *(np.fft.fftn(x), np.fft.ifftn(x, (3, -1), (2, 0), "ortho"), np.fft.rfftn(x.real)),
            *(np.fft.irfftn(x), np.fft.irfftn(x, (2, 5), (3, 1)), np.fft.ifft2(x)),
        ),
        cplx(2, 3, 2, 3),
    ),
    Op(
        "fft empty",
        lambda x: (np.fft.fft(x), np.fft.rfft(x), np.fft.irfft(x), np.fft.fft(x, 2, 0)),
        real(0, 3),
    ),
]
