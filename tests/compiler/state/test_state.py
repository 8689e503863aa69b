"""Programs with state leave their objects as Python does, and are not traced again for that."""

import collections
import dataclasses
import itertools
import queue
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import integrate, optimize

import defgrad as dg

PROGRAMS = {}
XS = np.random.default_rng(0).normal(size=(6, 3))
total_seen = 0.0


def program(traces=1):
    """A maker takes a decorator, and gives a step and a function that shows the state."""
    return lambda make: PROGRAMS.setdefault(make.__name__, (make, traces))[0]


@program()
def weights(compiled):
    class Trainer:
        def __init__(self):
            self.w = np.ones(3)

        @compiled
        def step(self, x):
            loss, g = dg.value_and_grad(lambda w: ((w - x) ** 2).sum())(self.w)
            self.w = self.w - 0.1 * g
            return loss

    trainer = Trainer()
    return trainer.step, lambda: trainer.w


@program()
def adam_in_place_with_a_key_statistics_and_a_log(compiled):
    class Model:
        def __init__(self):
            self.params = {"w": np.ones((3, 2)), "b": np.zeros(2)}
            self.mean, self.key = np.zeros(2), dg.random.key(0)

        def loss(self, params, x):
            self.key, key = dg.random.split(self.key)
            h = dg.nn.dropout(key, x, 0.3) @ params["w"] + params["b"]
            self.mean = 0.9 * self.mean + 0.1 * h
            return ((h - 1) ** 2).sum()

    model = Model()
    m, weights_alias = {k: np.zeros_like(x) for k, x in model.params.items()}, model.params["w"]
    run = types.SimpleNamespace(t=0, history={"loss": []})

    @compiled
    def step(x):
        loss, grads = dg.value_and_grad(model.loss)(model.params, x)
        run.t += 1
        for name, g in grads.items():
            m[name] = 0.9 * m[name] + 0.1 * g
            model.params[name] -= 0.1 * m[name] / (1 - 0.9**run.t)
        run.history["loss"].append(loss)

    return step, lambda: (weights_alias, model.mean, model.key, list(range(run.t)), run.history)


@program()
def work_arrays_and_their_views(compiled):
    class Heat:
        def __init__(self):
            self.u, self.flux = np.zeros((5, 5)), np.empty(3)
            self.inner, self.every_other = self.u[1:-1, 1:-1], self.u[::2, 0]

        @compiled
        def step(self, x):
            self.flux[:] = x
            self.inner += self.flux
            self.every_other[:] = self.u[1, 1:4] * 2
            return self.u.sum()

    heat = Heat()
    u = heat.u
    return heat.step, lambda: (u, heat.flux, heat.inner, np.shares_memory(heat.inner, u))


@program()
def views_of_our_own_array(compiled):
    flat = dg.zeros(6)
    head, tail = flat[:3], flat[3:]

    @compiled
    def step(x):
        head[:] += x
        tail[:] = flat[:3] * 2
        return flat.sum()

    return step, lambda: (flat, head, tail)


@program()
def an_optimiser_that_holds_the_layers_arrays(compiled):
    layers = [types.SimpleNamespace(w=np.full(3, 1.0 + i)) for i in range(2)]
    params = [layer.w for layer in layers]

    @compiled
    def step(x):
        for p in params:
            p -= 0.1 * x
        return sum((layer.w * x).sum() for layer in layers)

    return step, lambda: (params, layers[0].w is params[0])


@program()
def double_buffers(compiled):
    first, second = np.ones(3), np.zeros(3)
    grid = types.SimpleNamespace(old=first, new=second)

    @compiled
    def step(x):
        grid.new[:] = np.roll(grid.old, 1) + x
        grid.old, grid.new = grid.new, grid.old

    return step, lambda: (first, second, grid.old is first)


@program()
def a_copy_of_a_buffer_is_not_the_buffer(compiled):
    state = {"u": np.ones(1000), "before": np.zeros(1000)}

    @compiled
    def step(x):
        state["before"] = state["u"].copy()
        state["u"] += x[0]

    return step, lambda: state


@program()
def globals_cells_slots_and_classes(compiled):
    global total_seen
    total_seen, mean = np.float64(0), np.zeros(3)

    class Slotted:
        __slots__ = ("x",)
        shared = np.float64(1)

    slotted = Slotted()
    slotted.x = np.ones(3)

    @compiled
    def step(x):
        global total_seen
        nonlocal mean
        total_seen += x.sum()
        mean = 0.5 * (mean + x)
        slotted.x = slotted.x * x
        Slotted.shared = Slotted.shared + x[0]
        return total_seen

    return step, lambda: (total_seen, mean, slotted.x, Slotted.shared)


@program()
def stores_and_appends_under_traced_control(compiled):
    best = types.SimpleNamespace(value=np.float64(np.inf), x=np.zeros(3), events=[])

    @compiled
    def step(x):
        best.events.append(("start", x[0]))
        if x.sum() < best.value:
            best.value, best.x = x.sum(), x
            best.events.append(("better", x.sum()))
        y = abs(x[0])
        while y < 3:
            y = 2 * y
            best.events += [("doubled", y)]

    return step, lambda: vars(best)


@program()
def a_long_loop_over_state(compiled):
    body, path = {"x": np.zeros(3), "v": np.ones(3), "steps": 0}, []

    @compiled
    def step(force):
        for _ in range(100):
            body["v"] += 0.01 * (force - body["x"])
            body["x"] = body["x"] + 0.01 * body["v"]
            body["steps"] += 1
            path.append(body["x"][0])

    return step, lambda: (body, path)


@program(traces=2)
def state_that_starts_as_none(compiled):
    class Smoother:
        average = None

        @compiled
        def step(self, x):
            self.average = x if self.average is None else 0.5 * (self.average + x)
            self.positive = x[x > 0].sum()
            return self.average

    smoother = Smoother()
    return smoother.step, lambda: vars(smoother)


@program(traces=3)
def a_window_that_fills_up(compiled):
    window = collections.deque(maxlen=2)

    @compiled
    def step(x):
        window.append(x)
        return sum(window) / len(window)

    return step, lambda: list(window)


@program(traces=6)
def a_counter_that_picks_a_function(compiled):
    turn, functions = [0], [np.sin, np.cos]

    @compiled
    def step(x):
        turn[0] += 1
        return functions[turn[0] % 2](x)

    return step, lambda: turn


@program()
def concrete_state_that_the_result_needs(compiled):
    clock = types.SimpleNamespace(t=0.0, phase=np.zeros(3))

    @compiled
    def step(x):
        clock.t += 0.25
        clock.phase += 1
        return x * clock.t + clock.phase

    return step, lambda: (vars(clock), type(clock.t).__name__)


@program(traces=6)
def concrete_state_that_cannot_be_traced(compiled):
    sizes, seen = np.ones(2), [0.0]

    @compiled
    def step(x):
        sizes[0] += 1
        seen[0] += 1.5
        return x * len(str(sizes) + "!" * int(seen[0]))

    return step, lambda: (sizes, seen)


@program(traces=2)
def objects_that_the_function_makes(compiled):
    class Stats:
        def __init__(self, mean, count):
            self.mean, self.count, self.itself = mean, count, self

    @dataclasses.dataclass(frozen=True)
    class Last:
        x: np.ndarray
        note: str

    holder = types.SimpleNamespace(stats=Stats(np.zeros(3), 0), last=None, show=None)

    @compiled
    def step(x):
        old = holder.stats
        holder.stats = Stats(old.mean + (x - old.mean) / (old.count + 1), old.count + 1)
        holder.last, holder.show = Last(x, "seen"), lambda: "a new function each time"

    def show():
        stats = holder.stats
        return stats.mean, stats.count, stats.itself is stats, holder.last, holder.show()

    return step, show


@program()
def a_dict_that_is_changed_and_then_replaced(compiled):
    holder, kept = types.SimpleNamespace(now={"x": np.zeros(3)}), []

    @compiled
    def step(x):
        holder.now["next"] = x
        holder.now = {"x": holder.now["x"] + x}

    def show():
        kept.append(holder.now)
        return kept

    show()
    return step, show


@program()
def optax_on_jax_arrays(compiled):
    adam = optax.adam(0.1)
    own = types.SimpleNamespace(w=jnp.ones(3), scale={"s": jnp.ones(3)})
    own.state = adam.init(own.w)

    @compiled
    def step(x):
        updates, own.state = dg.from_jax(adam.update)(own.w - x.astype("float32"), own.state)
        own.w += updates
        own.scale["s"] *= 0.5

    return step, lambda: vars(own)


@program()
def work_arrays_in_a_solver(compiled):
    work, last = np.zeros(2), {"root": np.float64(1)}

    def slope(t, y, k):
        work[0], work[1] = y[1], -k * y[0]
        return work.copy()

    @compiled
    def step(x):
        k = 1 + x[0] ** 2
        last["root"] = optimize.newton(lambda r: r**2 - k, last["root"], tol=1e-12)
        return integrate.solve_ivp(slope, (0, 1), [1.0, 0], args=(k,), rtol=1e-11, atol=1e-12).y[
            :, -1
        ]

    return step, lambda: (last, np.round(work, 6))


@program()
def stores_inside_transforms(compiled):
    seen = types.SimpleNamespace(h=np.zeros(3), scale=np.float64(0), buffer=np.zeros(3))

    def layer(x):
        seen.h = np.tanh(x) + 0.5 * seen.h
        seen.buffer[1:] = x[1:]
        return seen.h

    def lane(x, shared):
        seen.scale = seen.scale + shared.sum()
        return x * shared

    @compiled
    def step(x):
        slopes = dg.jacobian(dg.checkpoint(layer))(x)
        return slopes, dg.vmap(lane, (0, None))(x[:1], x), seen.buffer * seen.h

    return step, lambda: vars(seen)


@program(traces=2)
def velocities_under_the_ids_of_the_weights(compiled):
    params, velocity = [np.ones(3), np.ones(3)], {}

    @compiled
    def step(x):
        for k, p in enumerate(params):
            v = velocity[id(p)] = 0.9 * velocity.get(id(p), 0) + p * x * k
            p -= 0.1 * v

    return step, lambda: (params, [velocity[id(p)] for p in params])


@program()
def a_schedule_that_only_changes_numbers(compiled):
    schedule = types.SimpleNamespace(steps=0, rate=1.0)

    @compiled
    def step(x):
        schedule.steps += 1
        schedule.rate = max(0.1, 0.5 * schedule.rate)

    return step, lambda: vars(schedule)


@program(traces=2)
def early_stopping_that_starts_with_no_best(compiled):
    run = types.SimpleNamespace(least=np.float64(0), best=None)

    @compiled
    def step(x):
        if x.sum() < run.least:
            run.least, run.best = x.sum(), {"x": x.copy()}

    return step, lambda: vars(run)


@program()
def formatted_lines(compiled):
    run = types.SimpleNamespace(steps=0, lines=[], alarms=[], status="")

    @compiled
    def step(x):
        run.steps += 1
        run.lines.append(f"step {run.steps}: {x.sum():.3f}")
        if x[0] > 0:
            run.alarms.append(f"{x[0]:.2f} is positive")

    return step, lambda: vars(run)


@program(traces=2)
def a_slot_beside_a_dict(compiled):
    class Base:
        pass

    class Slotted(Base):
        __slots__ = ("last",)

    slotted = Slotted()

    @compiled
    def step(x):
        slotted.last = 2 * x

    return step, lambda: slotted.last


def assert_same(ours, pythons):
    (leaves, structure), (expected, expected_structure) = map(dg.tree.flatten, (ours, pythons))
    assert repr(structure) == repr(expected_structure)
    for x, y in zip(leaves, expected, strict=True):
        if isinstance(y, str):
            assert x == y
        else:
            np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol=1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.filterwarnings("error")
def test_state_is_as_in_python(name):
    (make, traces), expected = PROGRAMS[name], []
    step, show = make(lambda f: f)
    for x in XS:
        expected.append(
            dg.tree.map(lambda x: x if isinstance(x, str) else np.array(x), (step(x), show()))
        )
    step, show = make(dg.defn)
    for x, pythons in zip(XS, expected, strict=True):
        assert_same((step(x), show()), pythons)
    assert step.cache_info().traces == traces


def test_a_value_that_is_only_stored_compiles_once():
    layer = types.SimpleNamespace()

    @dg.defn
    def forward(x):
        layer.h = np.tanh(3.25 * x)

    for x in XS:
        forward(x)
    np.testing.assert_allclose(layer.h, np.tanh(3.25 * XS[-1]))
    assert forward.cache_info().compiles == 1


def test_the_user_may_change_the_state_between_calls():
    run = types.SimpleNamespace(w=np.ones(2), losses=[])

    @dg.defn
    def step():
        run.w = run.w * 2
        run.losses.append(run.w.sum())

    step()
    run.w, run.losses, earlier = np.full(2, 5.0), [], run.losses
    step()
    assert (earlier, run.losses, step.cache_info().traces) == ([4], [20], 1)
    run.w = np.ones(3, np.float32)
    step()
    assert run.w.tolist() == [2, 2, 2] and run.w.dtype == np.float32


def test_functions_that_read_each_others_state_settle():
    game = types.SimpleNamespace(a={"w": np.ones(2)}, b=np.zeros(2), turns=0)
    moved_by_b = [game.b]

    def move_a():
        game.a = {"w": game.a["w"] + game.b}
        game.turns += 1

    def move_b():
        moved_by_b[0] += game.a["w"] * game.turns

    steps = [dg.defn(move_a), dg.defn(move_b), dg.defn(lambda: game.a["w"] @ game.b)]
    scores, a, b = [[step() for step in steps][-1] for _ in range(5)], 1, 0
    for turn, score in enumerate(scores, 1):
        a += b
        b += a * turn
        assert score == 2 * a * b
    assert [step.cache_info().traces for step in steps] == [2, 2, 2]


def test_each_instance_and_each_closure_has_its_own_state():
    def make():
        total = 0.0

        def add(x):
            nonlocal total
            total = total + x
            return total * x

        return add, lambda: total

    (first, first_total), (second, second_total) = make(), make()
    assert [dg.grad(f)(1.0) for f in (first, second, first)] == [2, 2, 3]
    assert (first_total(), second_total()) == (2, 1)


def test_a_lambda_that_passes_its_captures_on_may_write_to_them():
    def loss(w, statistics):
        statistics["mean"] = statistics["mean"] + w
        return (w**2).sum()

    statistics = {"mean": np.zeros(2)}
    for _ in range(2):
        dg.grad(lambda w: loss(w, statistics))(np.ones(2))
    assert statistics["mean"].tolist() == [2, 2]


def test_a_call_that_fails_stores_nothing():
    run = types.SimpleNamespace(w=np.ones(2), buffer=np.zeros(2), log=[])
    w = run.w

    @dg.defn
    def step(x, name):
        run.w, run.buffer[0] = run.w + x, x
        run.log.append(x)
        assert x > 0
        return {"known": x}[name]

    with pytest.raises(KeyError):
        step(1.0, "unknown")
    with pytest.raises(dg.CheckError):
        step(-1.0, "known")
    step.trace(1.0, "known"), step.compile(1.0, "known")
    assert run.w is w and run.buffer.tolist() == [0, 0] and run.log == []


def test_a_read_only_array_is_refused_before_any_store():
    state = {"a": np.zeros(2), "b": np.zeros(2)}

    @dg.defn
    def step(x):
        state["a"] += x
        state["b"] += x

    step(1.0)
    state["b"].flags.writeable = False
    with pytest.raises(ValueError, match=r"state\['b'\].*read-only"):
        step(1.0)
    assert state["a"].tolist() == [1, 1]


def test_tallies_alone_count_traces():
    calls, count = [], [0]

    @dg.defn
    def f(x):
        calls.append("traced")
        count[0] += 1
        return 2 * x

    assert [f(1.0), f(2.0), f(3.0)] == [2, 4, 6]
    assert (calls, count, f.cache_info().traces) == (["traced"], [1], 1)


def test_a_value_that_cannot_leave_the_trace_is_not_left_behind():
    layer = types.SimpleNamespace(h=np.zeros(3), later=None)

    def forward(x):
        layer.h, layer.later = np.tanh(x), lambda: x
        return layer.h.sum()

    with pytest.warns(RuntimeWarning, match="keeps its old value") as caught:
        result = dg.vmap(forward)(XS)
    np.testing.assert_allclose(result, np.tanh(XS).sum(1))
    assert layer.h.tolist() == [0, 0, 0] and layer.later is None
    assert {x.filename for x in caught} == {__file__}


def test_a_value_that_is_left_in_a_librarys_object_warns():
    waiting = queue.Queue()
    with pytest.warns(RuntimeWarning, match="left in `waiting`, a Queue"):
        dg.defn(lambda x: waiting.put(2 * x))(1.0)


def test_a_cache_under_grad_warns_but_a_running_average_does_not():
    memory = types.SimpleNamespace(x=np.zeros(2), value=np.float64(0))

    def cached(x):
        if not np.array_equal(x, memory.x):
            memory.x, memory.value = x.copy(), (x**3).sum()
        return memory.value

    def averaged(x):
        memory.value = 0.5 * (memory.value + x.sum())
        if x.sum() > 0:
            memory.x = x
        return memory.value

    with pytest.warns(RuntimeWarning, match="what an earlier call stored"):
        dg.grad(cached)(np.ones(2))
    with warnings.catch_warnings(action="error"):
        assert dg.grad(averaged)(np.ones(2)).tolist() == [0.5, 0.5]


def test_state_that_costs_a_trace_at_each_call_is_named():
    losses = []

    @dg.defn
    def step(x):
        losses.append(x * len(losses))

    with pytest.warns(RuntimeWarning, match="because it changes `losses`"):
        for _ in range(11):
            step(2.0)
    assert losses == list(range(0, 22, 2))


def test_a_holder_that_would_miss_a_write_is_refused():
    box = {"w": np.ones(2)}

    def read(w=box["w"]):
        return w.sum()

    @dg.defn
    def step(x):
        box["w"] += x
        return read()

    with pytest.raises(dg.TraceError, match="would miss the write"):
        step(1.0)


@pytest.mark.parametrize("use", [lambda f: jax.jit(f)(1.0), lambda f: dg.export(f, 1.0)])
def test_jax_cannot_keep_state(use):
    box = {"total": np.zeros(()), "last": None}

    def add(x):
        box["total"] = box["total"] + x
        return box["total"]

    def remember(x):
        box["last"] = x
        return 2 * x

    with pytest.raises(dg.TraceError, match=r"keeps state in `box\['total'\]`"):
        use(dg.defn(add))
    with pytest.warns(RuntimeWarning, match=r"stores to `box\['last'\]`"):
        use(dg.defn(remember))
    assert box == {"total": 0, "last": None}


def test_an_explicit_form_outside_a_trace_stores_too():
    box, counter = {"total": np.zeros(2)}, itertools.count()

    def add(i, carry):
        box["total"] = box["total"] + i
        return carry

    with warnings.catch_warnings(action="error"):
        dg.fori_loop(0, 4, add, next(counter))
    assert box["total"].tolist() == [6, 6]
