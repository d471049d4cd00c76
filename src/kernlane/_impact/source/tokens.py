"""C, C++ and CUDA without comments and layout."""

import tree_sitter_cuda
from tree_sitter import Language, Parser


def tokens_of(text: bytes) -> list[tuple[str, bytes | None]]:
    """The kinds of the inner nodes are among them, since the end of a line ends a directive."""
    tokens, stack = [], [Parser(Language(tree_sitter_cuda.language())).parse(text).root_node]
    while stack:
        node = stack.pop()
        is_opaque = not node.children or node.is_error or node.type.endswith("_literal")
        if node.type != "comment":
            tokens.append((node.type, node.text if is_opaque and node.parent else None))
            stack += () if is_opaque else node.children
    return tokens
