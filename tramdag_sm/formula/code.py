"""Reading one factor's Python code."""

import ast
import keyword
import re

#: A product of factors, each given by its code.
Term = tuple[str, ...]


def parse_code(code: str) -> ast.expr:
    """Parse one factor's Python code."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"{code!r} is neither a column nor valid Python. "
            "Write a name with spaces or signs as Q('my name')."
        ) from error


def quoted_name(node: ast.AST) -> str | None:
    """Return the name in a call ``Q("name")``, if ``node`` is one."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def column_name(code: str) -> str | None:
    """Return the column that ``code`` is, unless it computes something."""
    words = re.split("[. ]", code)
    if code.isidentifier() or all(w.isidentifier() and not keyword.iskeyword(w) for w in words):
        return code
    return quoted_name(parse_code(code))


def spelled(name: str) -> str:
    """Return the code that stands for a column."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def possible_columns(code: str) -> list[str]:
    """List the names in ``code`` that may be columns: all but those that are called."""
    if (name := column_name(code)) is not None:
        return [name]
    nodes = list(ast.walk(parse_code(code)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = (
        node.id if isinstance(node, ast.Name) and id(node) not in called else quoted_name(node)
        for node in nodes
    )
    return list(dict.fromkeys(name for name in names if name is not None))
