"""SciPy's own functions, on traced arrays."""

import os

import numpy as np
import pytest
from scipy import integrate, signal, special, stats
from scipy.cluster import vq
from scipy.spatial.transform import Rotation

import defgrad as dg

pytestmark = pytest.mark.skipif(os.environ["SCIPY_ARRAY_API"] != "1", reason="It needs the mode.")

FUNCTIONS = {
    "softmax": special.softmax,
    "trapezoid": lambda x: integrate.trapezoid(x**2, x),
    "from_rotvec": lambda x: Rotation.from_rotvec(x[:3]).as_matrix(),
    "rotations": lambda x: (
        Rotation.from_quat(x[:4]).inv() * Rotation.from_euler("xyz", x[3:])
    ).as_rotvec(),
    "logsumexp": special.logsumexp,
    "cumulative_simpson": lambda x: integrate.cumulative_simpson(x, dx=0.1),
    "fftconvolve": lambda x: signal.fftconvolve(x, x[:3]),
    "whiten": lambda x: vq.whiten(x.reshape(3, 2)),
}
for statistic in (
    stats.skew,
    stats.kurtosis,
    stats.zscore,
    stats.gmean,
    stats.variation,
    stats.circmean,
    stats.entropy,
):
    FUNCTIONS[statistic.__name__] = statistic
FUNCTIONS["skew of columns"] = lambda x: stats.skew(x.reshape(3, 2), axis=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name):
    function, rng = FUNCTIONS[name], np.random.default_rng(0)
    x, direction = rng.uniform(0.2, 0.9, (2, 6))
    weights = rng.standard_normal(np.shape(function(x)))

    def total(x):
        return (function(x) * weights).sum()

    value, gradient = dg.value_and_grad(total)(x)
    slope = (total(x + 1e-6 * direction) - total(x - 1e-6 * direction)) / 2e-6
    assert float(value) == pytest.approx(total(x), rel=1e-10)
    assert float(gradient @ direction) == pytest.approx(slope, rel=1e-6, abs=1e-8)
