"""The public surface."""

import types

import pytest

import defgrad as dg


@pytest.mark.parametrize("module", [dg, dg.fft, dg.linalg, dg.nn, dg.random, dg.special, dg.tree])
def test_all_lists_exactly_what_is_there(module):
    def is_value(name):
        return not isinstance(getattr(module, name), types.ModuleType)

    assert set(filter(is_value, module.__all__)) == {
        x for x in vars(module) if x[0] != "_" and is_value(x)
    }
