"""Rewriting a function's expressions as calls into `runtime`."""

from __future__ import annotations

import ast
import itertools

from defgrad.flow import scoping

#: The free variable through which converted code reaches `runtime`.
RUNTIME = "_defgrad_"
#: In the name of each function that we add, or of a parameter of each lambda.
BLOCK_PREFIX = "_defgrad_block_"

_sites = itertools.count()
#: The comparisons whose result no method of an array can decide.
_ASKED_OF_PYTHON = (ast.In, ast.NotIn, ast.Is, ast.IsNot)
#: The operators whose methods are not named as their nodes are.
_OPERATORS: dict[type[ast.operator], str] = {
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_TYPE_TESTS = (*_ASKED_OF_PYTHON, ast.Eq, ast.NotEq)


def runtime(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load())


def call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(args), [])


def thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], ast.arg(BLOCK_PREFIX), [], [], None, []), body)


class Expressions(ast.NodeTransformer):
    def __init__(self, first_argument: str | None) -> None:
        self._first_argument = first_argument
        #: Whether operands may move into closures. In a lambda, its own `:=` forbids that.
        self._can_defer = True

    def _replace(self, node: ast.expr, new: ast.expr) -> ast.expr:
        return ast.copy_location(new, node)

    def _is_deferrable(self, node: ast.expr) -> bool:
        return self._can_defer and not scoping.suspends([node])

    def _noting_buffer(self, node: ast.expr) -> ast.expr:
        return self._replace(node, call("born", ast.Constant(next(_sites)), node))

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
        if not (isinstance(node, ast.Call) and _is_iteration(node.func)):
            return self.visit(node)  # type: ignore[no-any-return]
        function = call("callee", self.visit(node.func))
        result = call("iterable", function, *map(self.iterable, node.args))
        result.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._replace(node, result)

    def augmented(self, node: ast.AugAssign) -> list[ast.stmt]:
        target = node.target
        node.value = self.visit(node.value)
        if isinstance(target, ast.Name):
            notice = ast.Expr(call("updatable", ast.Name(target.id, ast.Load())))
            return [ast.fix_missing_locations(ast.copy_location(notice, node)), node]
        owner = self.visit(target.value)
        if isinstance(target, ast.Subscript):
            target.value, target.slice = call("to_update", owner), self.visit(target.slice)
        else:
            target.value = call("to_set", owner)
        return [ast.fix_missing_locations(node)]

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
        result = self.visit(chain[-1].left)
        for link in reversed(chain):
            name = ast.Constant(
                f"__{_OPERATORS.get(type(link.op), type(link.op).__name__.lower())}__"
            )
            result = ast.copy_location(call("binary", result, name, self.visit(link.right)), link)
        return self._noting_buffer(result)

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
        plain = len(node.ops) == 1 and (comparison not in _ASKED_OF_PYTHON or is_none)
        deferrable = self._is_deferrable(node)
        self.generic_visit(node)
        if plain:
            return self._noting_buffer(node)
        if len(node.ops) == 1:
            name = ast.Constant(comparison.__name__)
            return self._replace(node, call("compared", name, node.left, node.comparators[0]))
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
            return ast.fix_missing_locations(node)
        name = getattr(node.func, "id", "")
        if name in ("sum", "any", "all") and node.args and self._is_deferrable(node):
            node.args[0] = self._masking(node.args[0], name)
        node.func = self._replace(node.func, call("callee", self.visit(node.func)))
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._noting_buffer(node)

    def _masking(self, items: ast.expr, consumer: str) -> ast.expr:
        """A comprehension whose last filter gives a neutral item where a traced test fails."""
        if not isinstance(items, ast.GeneratorExp | ast.ListComp) or not items.generators[-1].ifs:
            return items
        tests, items.generators[-1].ifs = items.generators[-1].ifs, []
        test = ast.BoolOp(ast.And(), [*(call("as_test", x) for x in tests), ast.Constant(True)])
        item = call("provided", ast.Name(consumer, ast.Load()), test, thunk(items.elt))
        items.elt = self._replace(items.elt, item)
        return self._replace(items, call("present", items))


def _is_call(node: ast.expr, name: str, n_args: int) -> bool:
    if not isinstance(node, ast.Call) or any(isinstance(x, ast.Starred) for x in node.args):
        return False
    return getattr(node.func, "id", None) == name and len(node.args) == n_args and not node.keywords


def _is_iteration(function: ast.expr) -> bool:
    name = getattr(function, "id", None) or getattr(function, "attr", None)
    return name in ("range", "enumerate", "zip", "reversed", "count")
