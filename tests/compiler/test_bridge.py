import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import defgrad as dg


@dg.defn
def power_past_ten(x):
    a = x
    while a < 10:
        a = a * x
    return a


def test_jax_differentiates_an_unbounded_loop():
    assert jax.jit(jax.grad(power_past_ten))(2.0) == 32
    assert jax.grad(jax.grad(power_past_ten))(2.0) == 48
    x = jnp.array([2.0, 4.0])
    assert jax.vmap(jax.grad(power_past_ten))(x).tolist() == [32, 8]
    assert jax.grad(lambda x: jax.vmap(power_past_ten)(x).sum())(x).tolist() == [32, 8]


def test_jax_gets_our_rules():
    f = dg.defn(lambda x: dg.custom_grad(2 * x, [x], lambda g: [dg.clip(7 * g, -5, 5)]))
    assert jax.grad(f)(1.0) == 5
    assert jax.grad(dg.defn(lambda x: dg.where(x > 1, dg.sqrt(x - 1), 3 * x)))(0.5) == 3


def test_complex_gradients_take_jaxs_convention():
    assert jax.grad(dg.defn(lambda z: abs(z) ** 2))(1 + 2j) == pytest.approx(2 - 4j)


def test_float64_inside_survives_a_32_bit_caller():
    offset = np.array([1 + 1e-10])
    f = dg.defn(lambda x, k: (offset - x.astype(float)) * k)
    result = jax.jit(lambda x: f(x, 1e10))(jnp.ones(1))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, 1, rtol=1e-5)
    with jax.enable_x64(True):
        assert jax.jit(lambda x: f(x, 1e10))(jnp.ones(1)).dtype == np.float64


def test_effects_run_under_jax():
    seen = []
    f = dg.defn(lambda x, i: dg.hook(x[i], seen.append))
    assert jax.jit(jax.grad(f))(jnp.arange(3.0), 1).tolist() == [0, 1, 0]
    jax.effects_barrier()
    assert seen == [1]
    with pytest.raises(Exception, match="index 5 is out of bounds"):
        jax.block_until_ready(jax.jit(dg.defn(lambda x, i: x[i]))(jnp.arange(3.0), 5))
        jax.effects_barrier()
    jax.clear_caches()


def test_jax_takes_our_arrays():
    x = dg.asarray([1.0, 2.0], "float32")
    assert jnp.sin(x).tolist() == pytest.approx(np.sin([1, 2]))
    assert jax.jit(lambda p: p["x"] * 2)({"x": x}).tolist() == [2, 4]
    assert jax.grad(lambda x: jnp.sum(x**2))(x).tolist() == [2, 4]
    with pytest.warns(RuntimeWarning, match="from_jax"):
        jnp.sin(x.astype(float))


@pytest.mark.parametrize(
    "use",
    [
        jax.jacfwd(jnp.sin),
        jax.hessian(lambda x: (x**3).sum()),
        lambda x: jnp.concatenate([x, x]),
        lambda x: jnp.where(x > 1, x, 0),
        lambda x: jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x),
        lambda x: jax.grad(lambda w: (x * w + w * x).sum())(jnp.ones(2)),
    ],
)
def test_our_array_does_what_jaxs_does(use):
    x = np.array([1, 2], "float32")
    assert np.array_equal(use(dg.asarray(x)), use(jnp.asarray(x)))


def test_a_jax_arrays_operators_give_way_to_ours():
    two = jnp.full(1, 2.0)
    assert (two * dg.asarray([1 + 1e-10])).tolist() == [2 + 2e-10]
    assert dg.grad(lambda x: (two * x).sum())(1.0) == 2


@pytest.mark.parametrize("array", [dg.asarray, np.asarray, jnp.asarray])
def test_a_plain_optax_loop(array):
    def trained(grad, array):
        params = {"w": array(np.ones(2, "float32")), "b": array(np.zeros((), "float32"))}
        optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1))
        state = optimiser.init(params)
        for _ in range(3):
            grads = grad(lambda p: ((3 * p["w"] + p["b"]) ** 2).sum())(params)
            updates, state = optimiser.update(grads, state, params)
            params = optax.apply_updates(params, updates)
        return np.append(params["w"], params["b"])

    np.testing.assert_allclose(trained(dg.grad, array), trained(jax.grad, jnp.asarray), 1e-6)


def test_dlpack_shares_memory():
    x = dg.defn(lambda x: 2 * x)(np.ones(1000, "float32"))
    address = np.from_dlpack(x).ctypes.data
    assert np.asarray(x).ctypes.data == address
    assert jnp.from_dlpack(x).unsafe_buffer_pointer() == address
    assert np.asarray(dg.from_dlpack(jnp.from_dlpack(x))).ctypes.data == address
    assert np.from_dlpack(dg.arange(4.0)[::-1]).tolist() == [3, 2, 1, 0]


def test_dlpack_shares_memory_with_pytorch():
    torch = pytest.importorskip("torch")
    x = dg.sin(dg.ones(1000))
    assert torch.from_dlpack(x).data_ptr() == np.asarray(x).ctypes.data
    tensor = torch.ones(3, requires_grad=True)
    assert np.asarray(dg.from_dlpack(tensor)).ctypes.data == tensor.data_ptr()
    assert dg.grad(lambda x: (x * x).sum())(tensor).tolist() == [2, 2, 2]


def test_a_python_number_stays_weak_through_jax():
    scale = jax.jit(dg.defn(lambda x, k: x * k))
    for x, k in [(jnp.ones(2, "bfloat16"), 2.0), (jnp.ones(2, "int8"), 2)]:
        assert (scale(x, k).dtype, scale(x, k).tolist()) == (x.dtype, [2, 2])


@pytest.mark.parametrize(
    "take",
    [
        jax.jit(lambda a: a),
        jnp.asarray,
        jax.device_put,
        jnp.from_dlpack,
        lambda x: jnp.array([x])[0],
    ],
)
@pytest.mark.parametrize(
    ("dtype", "last", "beyond"),
    [("int64", 2**31 - 1, 2**31), ("int64", -(2**31), -(2**31) - 1), ("uint64", 2**32 - 1, 2**32)],
)
def test_jax_is_given_no_integer_that_it_would_change(take, dtype, last, beyond):
    assert take(dg.asarray([0, last], dtype)).tolist() == [0, last]
    x = dg.asarray([0, beyond], dtype)
    with pytest.raises(OverflowError, match=f"{beyond}.*enable_x64"):
        take(x)
    with jax.enable_x64(True):
        assert take(x).tolist() == np.asarray(x).tolist() == [0, beyond]


@pytest.mark.parametrize("transform", [jax.jit, lambda f: lambda k: jax.vmap(f)(k[None])[0]])
def test_an_integer_result_that_jax_would_change_is_an_error(transform):
    f = transform(dg.defn(lambda k: k.astype(int) * 2**30))
    assert f(jnp.int32(-2)) == -(2**31)
    with pytest.raises(Exception, match=f"narrow the integer {2**31} to int32"):
        jax.block_until_ready(f(jnp.int32(2)))
    with jax.enable_x64(True):
        assert f(jnp.int32(2)) == 2**31


def test_a_caller_exports_for_any_platform_with_cpu_rewrites_only_for_the_cpu():
    f = jax.jit(dg.defn(lambda x, w: (y := dg.nn.conv2d(x, w, groups=2), y.argmax())))
    args = jnp.ones((2, 8, 16, 16)), jnp.ones((8, 4, 3, 3))
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.export.export(f, platforms=[platform])(*args).mlir_module()
        assert ("[b, 0, 1, f]" in text) == (platform == "cpu")
    for_both = jax.export.export(f, platforms=["cuda", "cpu"])(*args)
    assert (jax.export.deserialize(for_both.serialize()).call(*args)[0] == 36).all()


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad])
def test_the_hooks_of_several_calls_keep_their_order(transform):
    seen = []
    slow = dg.defn(lambda m, i: dg.hook((m @ m @ m)[i].sum(), lambda _: seen.append("slow")))
    quick = dg.defn(lambda x: dg.hook(x, lambda _: seen.append("quick")))
    both = jax.jit(transform(lambda m, i: slow(m, i) + quick(m[0, 0])))
    with pytest.raises(Exception, match="index 500"):
        jax.block_until_ready(both(jnp.ones((300, 300)), 500))
    jax.block_until_ready(both(jnp.ones((300, 300)), 0))
    jax.effects_barrier()
    assert seen == ["slow", "quick"]
