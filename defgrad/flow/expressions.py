"""Rewriting a function's expressions as calls into `runtime`."""

from __future__ import annotations

import ast
import itertools

from defgrad.flow import scoping

#: The free variable through which converted code reaches `runtime`.
RUNTIME = "_defgrad_"

_sites = itertools.count()


def runtime(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load())


def call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(args), [])


def thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


class Expressions(ast.NodeTransformer):
    def __init__(self, first_argument: str | None) -> None:
        self._first_argument = first_argument
        #: Whether operands may move into closures. In a lambda, its own `:=` forbids that.
        self._can_defer = True

    def _replace(self, node: ast.expr, new: ast.expr) -> ast.expr:
        return ast.fix_missing_locations(ast.copy_location(new, node))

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

    def iterable(self, node: ast.expr) -> ast.expr:
        """The head of a `for`."""
        if not isinstance(node, ast.Call) or _is_bare_super(node):
            return self.visit(node)  # type: ignore[no-any-return]
        function = self.visit(node.func)
        if not _is_iteration(node.func):
            node.func = function
            return self._call(node)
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
            target.value = call("attribute_to_update", owner, ast.Constant(target.attr))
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
        chain[-1].left = self.visit(chain[-1].left)
        for link in chain:
            link.right = self.visit(link.right)
        return self._noting_buffer(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._is_deferrable(node):
            return self.generic_visit(node)
        branches = [thunk(self.visit(branch)) for branch in (node.body, node.orelse)]
        return self._replace(node, call("if_else", self.test(node.test), *branches))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        plain = len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn)
        deferrable = self._is_deferrable(node)
        self.generic_visit(node)
        if plain or not deferrable:
            return self._noting_buffer(node)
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

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.generic_visit(node.args)
        outer = self._can_defer
        self._can_defer = not scoping.bound_names([node.body])
        node.body = self.visit(node.body)
        self._can_defer = outer
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Del):
            node.value = self._replace(node.value, call("subscripted", node.value))
        return self._noting_buffer(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _is_bare_super(node):
            if self._first_argument:
                node.args = [ast.Name(n, ast.Load()) for n in ("__class__", self._first_argument)]
            return ast.fix_missing_locations(node)
        node.func = self.visit(node.func)
        return self._call(node)

    def _call(self, node: ast.Call) -> ast.expr:
        node.func = self._replace(node.func, call("callee", node.func))
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._noting_buffer(node)


def _is_bare_super(node: ast.Call) -> bool:
    return isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args


def _is_iteration(function: ast.expr) -> bool:
    name = getattr(function, "id", None) or getattr(function, "attr", None)
    return name in ("range", "enumerate", "zip", "reversed", "count")
