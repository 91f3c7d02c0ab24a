"""Makes compiled rules raise, as Python does, when they read a variable that has not been set.

Numba would use whatever lay in its place. So a variable that may be unset where it is read gets a flag.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from numba.extending import register_jitable

_CHECK, _FLAG, _TRUE = "_cascade_if_set", "_cascade_has_", "_cascade_true"
_SCOPES = (
    ast.FunctionDef,
    ast.Lambda,
    ast.ClassDef,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
)


def rewrite(tree: ast.Module, names: dict[str, Any]) -> None:
    """Put the flags into a policy file."""
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
        unset = _assigned(_in_scope(function)) - _bound_otherwise(function)
        if reads := set(_doubtful_reads(function.body, unset)):
            flags = _Flags(reads)
            flags.generic_visit(function)
            true = ast.Assign(
                [ast.Name(_TRUE, ast.Store())], ast.Constant(True)
            )  # Numba's := needs a variable
            function.body[:0] = [true, *flags.set_to(False, flags.variables)]
    names[_CHECK] = _if_set


def _if_set(is_set: bool, value: Any) -> Any:
    """Python raises its own error before it gets here."""
    if not is_set:
        raise UnboundLocalError
    return value


register_jitable(_if_set)


def _doubtful_reads(block: Iterable[ast.AST], unset: set[str]) -> Iterator[ast.Name]:
    """Yield the reads that may find a variable unset, and leave in `unset` those that may be so afterwards."""
    for node in block:
        read = node.target if isinstance(node, ast.AugAssign) else node
        if (
            isinstance(read, ast.Name)
            and read.id in unset
            and (read is not node or isinstance(read.ctx, ast.Load))
        ):
            yield read
        if isinstance(node, ast.If):
            otherwise = set(unset)
            yield from _doubtful_reads([node.test, *node.body], unset)
            yield from _doubtful_reads(node.orelse, otherwise)
            unset |= otherwise
            continue
        hidden = _assigned(_in_scope(node)) | _bound_otherwise(node) if isinstance(node, _SCOPES) else set()
        for field, value in ast.iter_fields(node):
            # Any part may be skipped, as a loop's body may, so what it sets counts only inside it.
            inside = unset - hidden - (_sets(node) if field == "body" else set())
            parts = value if isinstance(value, list) else [value]
            yield from _doubtful_reads((each for each in parts if isinstance(each, ast.AST)), inside)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            unset -= _sets(node)
        elif isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            unset.clear()


class _Flags(ast.NodeTransformer):
    def __init__(self, reads: set[ast.Name]) -> None:
        self._reads, self.variables = reads, {read.id for read in reads}

    def set_to(self, value: bool, variables: set[str]) -> list[ast.stmt]:
        flags = (ast.Name(_FLAG + name, ast.Store()) for name in sorted(variables & self.variables))
        return [ast.Assign([flag], ast.Constant(value)) for flag in flags]

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _checked(node) if node in self._reads and isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call | ast.Subscript) -> ast.AST:
        """Numba types an empty list by its `append`, and a tuple's item by a constant index, so those stay bare."""
        read = getattr(node.func, "value", None) if isinstance(node, ast.Call) else node.slice
        if not (isinstance(read, ast.Name) and read in self._reads) or isinstance(
            getattr(node, "ctx", None), ast.Store | ast.Del
        ):
            return self.generic_visit(node)
        self._reads.remove(read)
        self.generic_visit(node)
        return _item(1, _checked(read), node)

    visit_Subscript = visit_Call

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name) and node.target in self._reads:
            return [ast.Expr(_checked(node.target)), node]
        return [node]

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> list[ast.stmt]:
        # Numba types an empty dict by what is put in it, so that is checked beforehand and stays bare.
        filled = [each.value for each in getattr(node, "targets", ()) if isinstance(each, ast.Subscript)]
        reads = [each for each in filled if isinstance(each, ast.Name) and each in self._reads]
        self._reads.difference_update(reads)
        self.generic_visit(node)
        return [*(ast.Expr(_checked(each)) for each in reads), node, *self.set_to(True, _sets(node))]

    visit_AnnAssign = visit_Assign

    def visit_For(self, node: ast.For | ast.With) -> ast.AST:
        self.generic_visit(node)
        node.body[:0] = self.set_to(True, _sets(node))
        return node

    visit_With = visit_For

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        self.generic_visit(node)
        if node.target.id not in self.variables:
            return node
        flag = ast.NamedExpr(ast.Name(_FLAG + node.target.id, ast.Store()), ast.Name(_TRUE, ast.Load()))
        return _item(0, node, flag)


def _item(index: int, *items: ast.expr) -> ast.expr:
    """An expression that evaluates all the items, and gives one."""
    return ast.Subscript(ast.Tuple(list(items), ast.Load()), ast.Constant(index), ast.Load())


def _checked(variable: ast.Name) -> ast.expr:
    check, *arguments = (
        ast.copy_location(ast.Name(name, ast.Load()), variable)
        for name in (_CHECK, _FLAG + variable.id, variable.id)
    )
    return ast.copy_location(ast.Call(check, list(arguments), []), variable)


def _sets(node: ast.AST) -> set[str]:
    """The variables that an assignment sets, or that a `for` or a `with` sets for its body."""
    targets: list[ast.expr] = []
    match node:
        case ast.Assign():
            targets = node.targets
        case ast.For() | ast.AnnAssign(value=ast.expr()):
            targets = [node.target]
        case ast.With():
            targets = [item.optional_vars for item in node.items if item.optional_vars]
    return _assigned(each for target in targets for each in ast.walk(target))


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _bound_otherwise(scope: ast.AST) -> set[str]:
    """Parameters, and the names that a definition, an import, a pattern or an inner function may set."""
    shared = (node.names for node in ast.walk(scope) if isinstance(node, ast.Nonlocal | ast.Global))
    named = (node for node in _in_scope(scope) if not isinstance(node, ast.keyword))
    fields = ("arg", "name", "asname", "rest")
    return {getattr(node, field, "") for node in named for field in fields}.union(*shared)


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _SCOPES):
            yield from _in_scope(node)
