"""Finds the device functions in CUDA C++, and where a probe must go to tell which of their statements ran."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

_MACRO_ON_ITS_OWN = rb"^[ \t]*(?:[A-Z0-9_]*(?:PRAGMA|UNROLL)[A-Z0-9_]*|_Pragma)(?:\(.*\))?[ \t]*(?=//|\r?$)"
_LITERAL = rb'R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)\'(?:\\.|[^\'\\\n])+\''
_COMMENT_OR_PRAGMA = re.compile(
    rb"(?s:%s)|(?P<idle>//.*|(?s:/\*.*?\*/)|^[ \t]*#[ \t]*pragma\b.*|%s)" % (_LITERAL, _MACRO_ON_ITS_OWN), re.MULTILINE
)
_QUALIFIER_MACRO = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+[^{;\n]*\b__(?:device|global)__", re.MULTILINE)
# The well-known macros for them come from headers outside the project.
_QUALIFIERS = rb"__(?:device|global)__|(?:CUTLASS|CUTE|C10|TL|CUB|THRUST|_CCCL)_(?:HOST_)?(?:DEVICE|GLOBAL)"
_TYPENAME = rb"\btypename(?=\s+\w*\s*(?:::|<))"  # The parser knows it only in declarations.
_SIMPLE = ("declaration", "expression_statement", "return_statement", "alias_declaration", "static_assert_declaration")
_JUMP = re.compile(rb"\b(?:return|break|continue|goto|case|default|exit|trap|__trap|[A-Z][A-Z0-9_]+\s*\()")
_BARE_CALL = re.compile(rb"(?!(?:if|for|while|switch)\b)\w+\s*\(")  # It may be a macro that returns.
_NAME_AND_BODY = rb"[^;{}=]*?\b(?!__)(?P<name>\w+)\s*\([^;{}]*\{"
_CONSTEXPR = re.compile(rb"\bconst(?:expr|eval)\b")
_FUNCTIONS = ("function_definition", "lambda_expression")
_CONDITIONALS = {"preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif", "preproc_elifdef"}
_BODIES = {
    "if_statement": "consequence",
    "for_statement": "body",
    "for_range_loop": "body",
    "while_statement": "body",
    "do_statement": "body",
}


@dataclass
class Probe:
    at: int
    """The offset in the file at which it goes."""
    lines: list[int]
    """Of the statements that run whenever it does."""
    closes_at: int | None = None
    """If the statement is a whole branch or loop body and has no braces: where the added ones end."""


@dataclass
class DeviceFunction:
    name: str
    line: int
    span: range
    """All of its lines."""
    is_also_for_the_host: bool
    is_understood: bool
    """If the parser has stumbled in it, as over a macro, it gets no probes."""
    probes: list[Probe]
    is_a_kernel: bool = False
    """As opposed to a helper."""

    @property
    def statements(self) -> list[int]:
        return sorted({line for probe in self.probes for line in probe.lines})


@dataclass
class CudaFile:
    text: bytes
    functions: list[DeviceFunction] = field(default_factory=list)
    has_host_code: bool = False


def qualifier_macros(text: bytes) -> set[bytes]:
    """The macros that `text` defines to stand for ``__device__`` or ``__global__``."""
    return set(_QUALIFIER_MACRO.findall(text))


def parse_cuda(text: bytes, macros: Collection[bytes] = ()) -> CudaFile:
    """A ``constexpr`` function is left out, since a probe would keep the compiler from evaluating it."""
    qualifier = re.compile(rb"\b(?:%s)\b" % b"|".join([_QUALIFIERS, *macros]))
    if not qualifier.search(text):
        return CudaFile(text, has_host_code=True)
    code = _COMMENT_OR_PRAGMA.sub(lambda match: _blank(match[0]) if match["idle"] else match[0], text)
    plain = re.sub(qualifier.pattern + b"|" + _TYPENAME, lambda match: _blank(match[0]), code)
    file = CudaFile(text)
    _Reader(code, plain, qualifier).read(Parser(Language(tree_sitter_cuda.language())).parse(plain).root_node, file)
    return file


def _blank(text: bytes) -> bytes:
    return re.sub(rb"[^\r\n]", b" ", text)


class _Reader:
    """`code` is the file with its comments and pragmas blanked out. `plain` is what the parser was shown of that."""

    def __init__(self, code: bytes, plain: bytes, qualifier: re.Pattern[bytes]) -> None:
        self._code, self._plain, self._qualifier = code, plain, qualifier

    def read(self, root: Node, file: CudaFile) -> None:
        pending, unread = [root], bytearray(self._code)
        while pending:
            node = pending.pop()
            body = node.child_by_field_name("body") if node.type in _FUNCTIONS else None
            head = self._head_of(node, body) if body else b""
            if body and self._qualifier.search(head):
                file.functions += [] if _CONSTEXPR.search(head) else [self._function(node, head, body)]
                whole = slice(body.start_byte - len(head), node.end_byte)
                unread[whole] = _blank(self._code[whole])
            else:
                file.has_host_code |= bool(body)
                pending += reversed(node.named_children)
        file.functions += self._passed_over(_QUALIFIER_MACRO.sub(lambda match: _blank(match[0]), bytes(unread)))

    def _passed_over(self, unread: bytes) -> Iterator[DeviceFunction]:
        """What looks like a device function, in the text where the parser has found none."""
        for match in re.finditer(self._qualifier.pattern + _NAME_AND_BODY, unread):
            line = unread.count(b"\n", 0, match.start("name")) + 1
            name = match["name"].decode()
            yield DeviceFunction(name, line, range(0), is_also_for_the_host=False, is_understood=False, probes=[])

    def _function(self, node: Node, head: bytes, body: Node) -> DeviceFunction:
        name, is_understood = _name_of(node), _has_clear_statements(body)
        return DeviceFunction(
            self._code[name.start_byte : name.end_byte].decode(errors="replace") if name else "lambda",
            (name or node).start_point[0] + 1,
            range(node.start_point[0] + 1, node.end_point[0] + 2),
            is_also_for_the_host=bool(re.search(rb"__host__|HOST", head)),
            is_understood=is_understood,
            probes=list(self._probes_in(body)) if is_understood else [],
            is_a_kernel=bool(re.search(rb"__global__|_GLOBAL\b", head)),
        )

    def _head_of(self, function: Node, body: Node) -> bytes:
        """With the qualifiers before it, which the parser was not shown."""
        start = function.start_byte
        if function.type == "function_definition":
            start = function.prev_sibling.end_byte if function.prev_sibling else 0
        return self._code[start : body.start_byte]

    def _probes_in(self, root: Node) -> Iterator[Probe]:
        pending = [root]
        while pending:
            node = pending.pop()
            pending += () if _is_constant(node) else node.named_children
            if node.type in ("compound_statement", "case_statement") or (
                node.type in _CONDITIONALS and _is_in_a_block(node)
            ):
                yield from self._straight_runs(node)
            elif (body := _braceless_body(node)) and _is_code(body):
                yield Probe(self._before(body), [body.start_point[0] + 1], body.end_byte)

    def _straight_runs(self, block: Node) -> Iterator[Probe]:
        """Whenever the first statement of a run is reached, so is its last."""
        probe = None
        for child in block.named_children:
            if child.type == "labeled_statement":
                probe = None
            elif _is_code(child):
                if not probe:
                    yield (probe := Probe(self._before(child), []))
                probe.lines.append(child.start_point[0] + 1)
            if _JUMP.search(self._code, *child.byte_range) or _BARE_CALL.match(self._code, child.start_byte):
                probe = None

    def _before(self, statement: Node) -> int:
        """Ahead of any pragma, which must stay next to its loop, but not on the line of a directive."""
        at = len(self._plain[: statement.start_byte].rstrip())
        is_a_directive = self._code[self._code.rfind(b"\n", 0, at) + 1 : at].lstrip().startswith(b"#")
        return self._code.index(b"\n", at) + 1 if is_a_directive else at


def _has_clear_statements(node: Node) -> bool:
    """The parser may stumble inside a simple statement, so long as it is plain where that begins and ends."""
    if not node.has_error:
        return True
    if node.type not in _SIMPLE:
        return not (node.is_error or node.is_missing) and all(map(_has_clear_statements, node.children))
    text, nested = re.sub(_LITERAL, b"", node.text or b""), 1
    while nested:
        text, nested = re.subn(rb"\([^(){}]*\)|\{[^(){}]*\}", b"", text)
    return bool(re.fullmatch(rb"[^(){};]*;", text))


def _name_of(function: Node) -> Node | None:
    node: Node | None = function if function.type == "function_definition" else None
    while node and node.type != "function_declarator":
        node = node.child_by_field_name("declarator") or next(iter(node.named_children[-1:]), None)
    return node and node.child_by_field_name("declarator")


def _is_in_a_block(conditional: Node) -> bool:
    parent = conditional.parent
    return bool(
        parent
        and (
            parent.type in ("compound_statement", "case_statement")
            or (_is_in_a_block(parent) and parent.type in _CONDITIONALS)
        )
    )


def _braceless_body(node: Node) -> Node | None:
    if node.type == "else_clause":
        return node.named_children[-1]
    return node.child_by_field_name(_BODIES[node.type]) if node.type in _BODIES else None


def _is_constant(node: Node) -> bool:
    """Then the compiler works it out, with any lambda that it has."""
    is_constexpr = node.type == "declaration" and re.match(rb"(?:static\s+)?constexpr\b", node.text or b"")
    return bool(is_constexpr) or node.type in ("static_assert_declaration", "alias_declaration")


def _is_code(node: Node) -> bool:
    """Whether it is a statement that does something as the kernel runs."""
    if node.type == "declaration":
        return not _is_constant(node) and any(child.type == "init_declarator" for child in node.named_children)
    if node.type in ("compound_statement", "case_statement") or node.text == b";":
        return False
    return node.type.endswith("_statement") or node.type == "for_range_loop"
