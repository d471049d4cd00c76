"""Tells a helper that fills its caller's new container from one that keeps a cache in an argument."""

import ast

from kernlane._impact.source.functions import Function

_EMPTY = {"{}", "[]", "dict()", "list()", "set()"}


def is_lent_all_it_fills(helper: Function, caller: Function) -> bool:
    """Whether all that `helper` changes is new and empty when `caller` passes it, or is passed on by recursion."""
    parameters = [each.arg for each in (*helper.node.args.posonlyargs, *helper.node.args.args)]
    filled = {chain[0] for chain in helper.stores}
    if helper.node.decorator_list or not filled <= set(parameters) or any(_values(helper, name) for name in filled):
        return False
    calls = [
        each
        for each in ast.walk(caller.node)
        if isinstance(each, ast.Call) and isinstance(each.func, ast.Name) and each.func.id == helper.node.name
    ]
    for call in calls:
        if any(isinstance(each, ast.Starred) for each in call.args):
            return False
        given = dict(zip(parameters, call.args, strict=False)) | {each.arg: each.value for each in call.keywords}
        for name in filled:
            text = ast.unparse(given[name]) if name in given else ""
            if not (text in _EMPTY or _is_made_empty(caller, text) or (caller is helper and text == name)):
                return False
    return bool(calls and filled)


def _is_made_empty(function: Function, name: str) -> bool:
    is_a_parameter = any(isinstance(each, ast.arg) and each.arg == name for each in ast.walk(function.node))
    return name in function.locals and not is_a_parameter and set() < _values(function, name) <= _EMPTY


def _values(function: Function, name: str) -> set[str]:
    """The text of each value that it gives the name. That is empty for a loop's variable and the like."""
    plain: dict[ast.AST, str] = {}
    for node in ast.walk(function.node):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            plain |= dict.fromkeys(targets, ast.unparse(node.value) if len(targets) == 1 else "")
    names = (each for each in ast.walk(function.node) if isinstance(each, ast.Name) and each.id == name)
    return {plain.get(each, "") for each in names if isinstance(each.ctx, ast.Store)}
