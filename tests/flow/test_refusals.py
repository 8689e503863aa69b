"""What cannot be compiled is refused by name and line, with the form that works."""

import contextlib
import heapq
import inspect
import random
import re
import traceback

import numpy as np
import pytest

import defgrad as dg

REFUSED = []
TABLE = np.zeros(3)
OURS = dg.zeros(3)


def refused(message, error=dg.TraceError):
    """The error must match `message`, and name the line that ends in `# here`."""

    def register(f):
        REFUSED.append(pytest.param(f, error, message, id=f.__name__))

    return register


@refused("`heappush` takes only Python's own lists")
def growing_a_long_list_through_a_library(x):
    items = list(range(100))
    if x > 0:
        heapq.heappush(items, 5)  # here
    return x


def _halved(x):
    return _halved(x / 2) if x > 1 else x


@refused(r"recursion.*while x > 1")
def recursion_on_data(x):
    return _halved(x)


@refused("`y` is set on only some paths through the `if`")
def set_in_one_branch(x):
    if x > 0:  # here
        y = x
    return y


@refused("`y` is set on only some paths through the while loop")
def set_in_a_loop_that_may_not_run(x):
    while x < 10:  # here
        x = y = x * 2
    return y


@refused("`y` is set on only some paths")
def an_unset_variable_is_no_name_error(x):
    if x > 0:  # here
        y = x
    try:
        return y
    except NameError:
        return 0.0


@refused(r"`state` changes shape in the while loop.*f64\[3\].*f64\[3, 3\]", dg.ShapeError)
def changing_shape(x):
    state = x * np.ones(3)
    while state.sum() < 10:  # here
        state = state * np.ones((3, 3))
    return state


@refused("returned value changes structure")
def returning_nothing_on_one_path(x):
    if x > 0:  # here
        return x


@refused("`mode` changes value.*'a'")
def a_string_that_depends_on_data(x):
    mode = "a"
    if x > 0:  # here
        mode = "b"
    return x * len(mode)


@refused(r"depends on the data.*`fft`.*dg\.where\(mask, x, 0\)")
def a_function_that_needs_a_fixed_length(x):
    xs = x * np.arange(3)
    return np.fft.fft(xs[xs > 1])  # here


@refused("one element.*any", dg.ShapeError)
def an_array_as_a_condition(x):
    if x * np.ones(2) > 0:  # here
        return x
    return -x


@refused("NumPy array.*not made by the traced code.*copy")
def writing_to_a_default(x, table=TABLE):
    table[0] = x  # here
    return x


@refused("works on copies")
def writing_to_a_default_of_ours(x, ours=OURS):
    ours[0] = x  # here
    return x


@refused("iterator from outside")
def advancing_an_iterator(x):
    factors = iter([2.0, 3.0, 4.0])
    while x < 10:
        x = x * next(factors)  # here
    return x


@refused("same object as `(left|right)`.*copy")
def changing_a_list_chosen_by_data(x):
    left, right = [0.0], [0.0]
    target = left if x > 0 else right
    target[0] = x  # here
    return left, right


@refused("same object as `best`")
def changing_a_dict_that_may_have_another_name(x):
    best, current = {"x": 0.0}, {"x": x}
    if x > 0:
        best = current
    current["x"] = 5.0  # here
    return best


@refused("may share memory")
def writing_to_an_array_picked_from_a_list(x):
    arrays = [np.zeros(2), np.zeros(2)]
    arrays[int(x)][0] = x  # here
    return arrays


@refused("may share memory")
def writing_to_a_buffer_that_another_name_may_be(x):
    buffer = np.zeros(2)
    chosen = buffer if x > 0 else np.ones(2)
    buffer[0] = 5  # here
    return chosen


@refused("goes on changing things in place")
def a_generator_that_writes_after_a_break(x):
    def doubled(y):
        for _ in range(5):
            y *= 2
            yield y

    for y in doubled(x * np.ones(2)):  # here
        if y[0] > 3:
            break
    return y


@refused("position that depends on the data")
def an_iterator_after_a_break(x):
    limits = iter([0.0, 2.0, 4.0])
    for limit in limits:
        if limit > x:
            break
    return next(limits, 0.0)  # here


@refused("KeyError was raised while tracing a branch")
def catching_outside_the_branch(x):
    with contextlib.suppress(KeyError):
        if x > 5:
            x = {}["missing"]
        x = x + 1
    return x


@refused("not known until the program runs")
def a_handler_does_not_hide_a_refusal(x):
    try:
        return np.zeros((2, 2)).sum(axis=int(x))  # here
    except Exception:
        return x


@pytest.mark.parametrize(("f", "error", "message"), REFUSED)
def test_refusal(f, error, message):
    with pytest.raises(error, match=re.compile(message, re.DOTALL)) as caught:
        dg.defn(f)(1.0)
    lines, first = inspect.getsourcelines(f)
    for number, line in enumerate(lines, first):
        if line.endswith("# here\n"):
            assert f"test_refusals.py:{number}" in str(caught.value)
    assert (TABLE[0], float(OURS[0])) == (0, 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: np.random.sample(),
        lambda: np.random.default_rng().normal(),
        lambda: np.random.RandomState().uniform(),
        lambda: random.random(),
        lambda: random.gauss(0, 1),
        lambda: pytest.importorskip("scipy.stats").norm.rvs(),
    ],
)
def test_a_draw_would_be_frozen(draw):
    with pytest.raises(dg.TraceError, match=r"dg\.random"):
        dg.defn(lambda x: x + draw())(1.0)


@pytest.mark.parametrize("transform", [dg.defn, dg.grad])
@pytest.mark.parametrize("fault", ["shape", "name", "key"])
def test_a_traceback_shows_only_the_users_code(transform, fault):
    def helper(x):
        if fault == "shape":
            return x * np.ones(2) + np.ones(3)  # the fault
        return missing if fault == "name" else {}[fault]  # noqa: F821  # the fault

    def f(x):
        while x < 10:
            if x > 0:
                x = helper(x)
        return x

    with pytest.raises((dg.ShapeError, NameError, KeyError)) as caught:
        transform(f)(1.0)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert {frame.filename for frame in frames} == {__file__}
    assert {frame.name for frame in frames[1:]} == {"f", "helper"}
    assert frames[-1].line.endswith("# the fault")
