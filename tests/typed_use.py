"""What a type checker sees of the public API. `make lint` checks this file; nothing runs it."""

from typing import assert_type

import defgrad as dg


@dg.defn(static="k")
def scaled(x: dg.Array, k: int) -> dg.Array:
    return dg.nn.relu(dg.linalg.norm(dg.log(x) * k + dg.random.normal(dg.random.key(0))))


assert_type(scaled(dg.ones(3), 2), dg.Array)
assert_type(dg.grad(scaled).trace(dg.Spec(3, dg.float32), 2), dg.Traced)
assert_type(dg.special.erf(dg.fft.rfft(dg.ones(4)).real.sum()), dg.Array)
dg.grad(scaled)(dg.ones(3), "two")  # type: ignore[arg-type]
