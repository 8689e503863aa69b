"""Rewriting a function's expressions as calls into `runtime`."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from defgrad.flow.convert import scoping
from defgrad.flow.convert.syntax_trees import copied, located

#: The free variable through which converted code reaches `runtime`.
RUNTIME = "_defgrad_"
#: In the name of each function that we add, or of a parameter of each lambda.
BLOCK_PREFIX = "_defgrad_block_"

_sites = itertools.count()
#: The operators whose methods are not named as their nodes are.
_OPERATORS: dict[type[ast.operator], str] = {
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_ITERATIONS = frozenset(
    {"range", "enumerate", "zip", "reversed", "count", "product", "ndindex", "pairwise"}
    | {"combinations", "combinations_with_replacement", "permutations"}
)
#: The functions whose generator may be run as loops, and of those, the ones that may stop early.
_STOPPING = frozenset({"any", "all", "next"})
_CONSUMERS = _STOPPING | {"sum", "list", "tuple", "sorted", "min", "max", "fsum", "prod"}
#: SciPy's solvers, which do not keep the functions that they are given.
_SOLVERS = frozenset(
    {"quad", "quad_vec", "dblquad", "solve_ivp", "odeint", "brentq", "brenth", "bisect", "ridder"}
    | {"toms748", "newton", "root_scalar", "fsolve", "root", "fixed_point", "minimize_scalar"}
    | {"minimize", "least_squares", "curve_fit", "implicit"}
)
_SINK = f"{BLOCK_PREFIX}sink"
_TYPE_TESTS = (ast.In, ast.NotIn, ast.Is, ast.IsNot, ast.Eq, ast.NotEq)


def runtime(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load())


def call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(args), [])


def thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], ast.arg(BLOCK_PREFIX), [], [], None, []), body)


def _function(parameter: str, body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [ast.arg(parameter)], None, [], [], None, []), body)


def _operator_name(op: ast.operator) -> str:
    return _OPERATORS.get(type(op), type(op).__name__.lower())


class Expressions(ast.NodeTransformer):
    def __init__(self, first_argument: str | None) -> None:
        self._first_argument = first_argument
        #: Whether operands may move into closures. In a lambda, its own `:=` forbids that.
        self._can_defer = True

    def _replace(self, node: ast.expr, new: ast.expr) -> ast.expr:
        return ast.copy_location(new, node)

    def _is_deferrable(self, node: ast.expr) -> bool:
        return self._can_defer and not scoping.suspends([node])

    def _noting_buffer(self, node: ast.expr, site: int | None = None) -> ast.expr:
        path: Any = (next(_sites) if site is None else site,)
        return self._replace(node, call("born", ast.Constant(path), node))

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so its operands may differ in type."""
        if isinstance(node, ast.BoolOp) and self._is_deferrable(node):
            operands = [self._replace(x, call("as_test", self.test(x))) for x in node.values]
            return self._lazy(node, operands)
        return self.visit(node)  # type: ignore[no-any-return]

    def choice(self, form: str, test: ast.expr, body: ast.expr, orelse: ast.expr) -> ast.expr:
        """A call of `if_` or `if_else`, which runs one of two closures."""
        if not (isinstance(test, ast.BoolOp) and scoping.binds_lazily(test)):
            return call(form, self.test(test), body, orelse)
        # Nested choices, so that what a `:=` sets is known to be set where it is used.
        values = test.values
        split = next(i for i in range(1, len(values)) if scoping.bound_names([values[i]]))
        head, tail = (
            ast.copy_location(ast.BoolOp(test.op, part), test) if len(part) > 1 else part[0]
            for part in (values[:split], values[split:])
        )
        rest = thunk(self.choice(form, tail, body, orelse))
        branches = (rest, orelse) if isinstance(test.op, ast.And) else (body, rest)
        return self.choice(form, head, *branches)

    def iterable(self, node: ast.expr) -> ast.expr:
        """The head of a `for`."""
        if not (isinstance(node, ast.Call) and _name_of(node.func) in _ITERATIONS):
            return self.visit(node)  # type: ignore[no-any-return]
        function = call("callee", self.visit(node.func))
        result = call("iterable", function, *map(self.iterable, node.args))
        result.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._replace(node, result)

    def augmented(self, node: ast.AugAssign) -> ast.stmt:
        target, value = node.target, self.visit(node.value)
        name = ast.Constant(f"__i{_operator_name(node.op)}__")
        if isinstance(target, ast.Name):
            result = call("binary", ast.Name(target.id, ast.Load()), name, value)
            return located(ast.copy_location(ast.Assign([target], result), node))
        # Python reads the target, applies the operator, and stores. `Updating` takes the middle step.
        target.value, node.value = call("Updating", self.visit(target.value)), value
        if isinstance(target, ast.Subscript):
            target.slice = self.visit(target.slice)
        return located(node)

    def _lazy(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = call(name, operand, thunk(result))
        return self._replace(node, result)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not self._is_deferrable(node):
            return self.generic_visit(node)
        return self._lazy(node, [self.visit(operand) for operand in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self._replace(node, call("not_", self.test(node.operand)))
        self.generic_visit(node)
        return node if isinstance(node.operand, ast.Constant) else self._noting_buffer(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        # Only the outermost result can get a name. A long sum is walked without recursion.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        has_list = any(isinstance(x, ast.List) for x in (node.left, node.right))
        result = self.visit(chain[-1].left)
        for link in reversed(chain):
            name = ast.Constant(f"__{_operator_name(link.op)}__")
            result = ast.copy_location(call("binary", result, name, self.visit(link.right)), link)
        result = self._noting_buffer(result)
        return self._noting_list(result) if has_list else result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._is_deferrable(node):
            return self.generic_visit(node)
        branches = [thunk(self.visit(branch)) for branch in (node.body, node.orelse)]
        return self._replace(node, self.choice("if_else", node.test, *branches))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        comparison, right = type(node.ops[0]), node.comparators[0]
        if len(node.ops) == 1 and comparison in _TYPE_TESTS and _is_call(node.left, "type", 1):
            assert isinstance(node.left, ast.Call)
            operands = map(self.visit, [node.left.func, node.left.args[0], right])
            return self._replace(
                node, call("type_test", ast.Constant(comparison.__name__), *operands)
            )
        is_none = isinstance(right, ast.Constant) and right.value is None
        deferrable = self._is_deferrable(node)
        self.generic_visit(node)
        if len(node.ops) == 1:
            if is_none and comparison in (ast.Is, ast.IsNot):
                return node
            name = ast.Constant(comparison.__name__)
            return self._noting_buffer(
                self._replace(node, call("compared", name, node.left, node.comparators[0]))
            )
        if not deferrable:
            return node
        links = [
            part
            for op, operand in zip(node.ops, node.comparators, strict=True)
            for part in (ast.Constant(type(op).__name__), thunk(operand))
        ]
        return self._replace(node, call("compare", node.left, *links))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if not self._can_defer:
            return self.generic_visit(node)
        reader = thunk(ast.Name(node.target.id, ast.Load()))
        return self._replace(node, call("assign", reader, self.visit(node.value)))

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not node.is_async:
            node.iter = self._replace(node.iter, call("marked", node.iter))
        return node

    def _in_own_scope(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.AST:
        """From 3.12 on, CPython inlines a comprehension. If a closure then reads its variable, that
        shares a cell with the enclosing block's variable of the same name."""
        deferrable = self._is_deferrable(node)
        self.generic_visit(node)
        if isinstance(node, ast.DictComp):
            node.key = self._replace(node.key, call("inspected", node.key))
        if not deferrable:
            return node
        items, node.generators[0].iter = node.generators[0].iter, ast.Name(BLOCK_PREFIX, ast.Load())
        return self._replace(node, ast.Call(_function(BLOCK_PREFIX, node), [items], []))

    visit_SetComp = visit_DictComp = _in_own_scope

    def _can_loop(self, node: ast.expr) -> bool:
        """Whether `node` is a comprehension that means the same with new variables in each trip."""
        if not (isinstance(node, ast.ListComp | ast.GeneratorExp) and self._is_deferrable(node)):
            return False
        parts = list(ast.walk(node))[1:]
        if any(
            isinstance(x, ast.Call) and _name_of(x.func) in scoping.INTROSPECTION for x in parts
        ):
            return False
        calls = [x for x in parts if isinstance(x, ast.Call) and _name_of(x.func) in _CONSUMERS]
        consumed = {id(y) for x in calls for y in (*x.args[:1], *(k.value for k in x.keywords))}
        solves = [x for x in parts if isinstance(x, ast.Call) and _name_of(x.func) in _SOLVERS]
        consumed |= {id(y) for x in solves for y in (*x.args, *(k.value for k in x.keywords))}
        late = ast.Lambda | ast.GeneratorExp | ast.NamedExpr
        return all(id(x) in consumed for x in parts if isinstance(x, late))

    def _loops(self, node: ast.ListComp | ast.GeneratorExp, may_leave: bool = False) -> ast.expr:
        """A comprehension as a function of the sink for its items."""
        result: ast.expr = call("take", ast.Name(_SINK, ast.Load()), self.visit(node.elt))
        result = self._replace(node.elt, result)
        for generator in reversed(node.generators):
            for test in reversed(generator.ifs):
                result = self._replace(
                    test, self.choice("if_", test, thunk(result), runtime("nothing"))
                )
            # A comprehension over one item binds the targets, which a lambda cannot do.
            one = ast.Tuple([ast.Name(BLOCK_PREFIX, ast.Load())], ast.Load())
            bound = ast.ListComp(
                result, [ast.comprehension(self.visit(generator.target), one, [], 0)]
            )
            body = _function(BLOCK_PREFIX, ast.Subscript(bound, ast.Constant(0), ast.Load()))
            ends = ast.Constant(None), ast.Constant(may_leave)
            result = self._replace(node, call("for_", self.iterable(generator.iter), body, *ends))
        return _function(_SINK, result)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not self._can_loop(node):
            return self._in_own_scope(node)
        return self._replace(node, call("listed", ast.Constant(next(_sites)), self._loops(node)))

    def _noting_list(self, node: ast.expr) -> ast.expr:
        return self._replace(node, call("list_born", ast.Constant(next(_sites)), node))

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        return self._noting_list(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            node.value = self._replace(node.value, call("used", node.value))
        return node

    visit_YieldFrom = visit_Starred

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        for i, key in enumerate(node.keys):
            if key is None:
                node.values[i] = self._replace(node.values[i], call("used", node.values[i]))
            elif not isinstance(key, ast.Constant):
                node.keys[i] = self._replace(key, call("inspected", key))
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.generic_visit(node.args)
        outer = self._can_defer
        self._can_defer = not scoping.bound_names([node.body])
        node.body = self.visit(node.body)
        self._can_defer = outer
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = self._replace(node.value, call("subscripted", node.value))
        return self._noting_buffer(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == RUNTIME:
            return node
        owner = self.visit(node.value)
        reads = isinstance(node.ctx, ast.Load)
        new = call("to_read", owner, ast.Constant(node.attr)) if reads else call("to_set", owner)
        node.value = self._replace(node.value, new)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _is_call(node, "super", 0):
            if self._first_argument:
                node.args = [ast.Name(n, ast.Load()) for n in ("__class__", self._first_argument)]
            return located(node)
        name, site = _name_of(node.func), next(_sites)
        items = node.args[0] if node.args and not node.keywords else None
        if name in _CONSUMERS and isinstance(items, ast.GeneratorExp) and self._can_loop(items):
            loops = self._loops(copied(items), name in _STOPPING)
            function, generator, *others = map(self.visit, [node.func, *node.args])
            whole = call("consumed", ast.Constant(site), function, loops, thunk(generator), *others)
            return self._noting_buffer(self._replace(node, whole), site)
        # A list that is written out as an argument, as in `np.array([x, y])`, will not grow.
        parts: list[Any] = [
            self.generic_visit(x) if isinstance(x, ast.List) and x.elts else self.visit(x)
            for x in (node.func, *node.args)
        ]
        prepared = call("prepared", ast.Constant(site), *parts)
        prepared.keywords = [self.visit(keyword) for keyword in node.keywords]
        made = ast.Call(self._replace(node, prepared), [], [])
        result = self._noting_buffer(self._replace(node, made), site)
        return self._noting_list(result) if getattr(node.func, "id", None) == "list" else result


def _is_call(node: ast.expr, name: str, n_args: int) -> bool:
    if not isinstance(node, ast.Call) or any(isinstance(x, ast.Starred) for x in node.args):
        return False
    return getattr(node.func, "id", None) == name and len(node.args) == n_args and not node.keywords


def _name_of(function: ast.expr) -> str:
    return getattr(function, "id", None) or getattr(function, "attr", "")
