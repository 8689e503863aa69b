"""`dg.overload`."""

import colorsys
import fractions
import statistics
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import defgrad as dg
from defgrad.flow.overloads import registry


@pytest.fixture(autouse=True)
def _forgotten_afterwards(monkeypatch):
    registry.load_pending()
    monkeypatch.setattr(registry, "_table", dict(registry._table))
    monkeypatch.setitem(registry.users, "an overload", ())


def test_a_ufunc_through_a_callback_with_its_own_derivative():
    @dg.overload(special.struve)
    def struve(v, x):
        value = dg.callback(lambda x: special.struve(v, x), x, x)
        return dg.custom_grad(value, [x], lambda g: [g * (2 / np.pi - special.struve(1, x))])

    from scipy.special import struve as renamed

    slope = (special.struve(0, 1.5 + 1e-6) - special.struve(0, 1.5 - 1e-6)) / 2e-6
    assert float(dg.grad(lambda x: renamed(0, x))(1.5)) == pytest.approx(slope)


def test_the_library_runs_when_nothing_is_traced():
    dg.overload(statistics.median)(lambda data: 100.0)
    f = dg.defn(lambda x: (statistics.median([1, 2, 9]), statistics.median(data={"a": x}.values())))
    assert [float(y) for y in f(1.0)] == [2, 100]
    assert statistics.median([1.0]) == 1


def test_a_traced_value_in_a_closure_counts_and_the_overload_is_converted():
    @dg.overload(colorsys.rgb_to_hsv)
    def stand_in(function):
        return function() if function() > 0 else 0.0

    f = dg.grad(lambda x: colorsys.rgb_to_hsv(lambda: x * x if x > 0 else x))
    assert [float(f(3.0)), float(f(-3.0))] == [6, 0]


def test_classes_and_methods():
    dg.overload(fractions.Fraction)(lambda top, bottom: top / bottom)
    dg.overload(statistics.NormalDist.cdf)(lambda d, x: dg.special.ndtr((x - d.mean) / d.stdev))
    normal = statistics.NormalDist(1, 2)
    f = dg.grad(lambda x: normal.cdf(x) + fractions.Fraction(x, 4) + normal.cdf(0.0))
    assert float(f(0.5)) == pytest.approx(normal.pdf(0.5) + 0.25)


def test_a_new_overload_and_what_it_reads_are_noticed():
    f, scale = dg.defn(lambda x: np.sin(x)), 2.0
    assert float(f(0.0)) == 0
    dg.overload(np.sin)(lambda x: x + scale)
    assert float(f(0.0)) == 2
    scale = 3.0
    assert float(f(0.0)) == 3
    assert float(dg.grad(np.sin)(2.0)) == 1


def test_what_is_not_a_function_is_refused():
    with pytest.raises(dg.Error, match="takes the function to stand in for"):
        dg.overload("scipy.special.j0")


def test_importing_us_does_not_import_scipy():
    code = "import sys, defgrad; assert 'scipy.stats' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
