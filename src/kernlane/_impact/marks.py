"""The names of the map that have changed, each with the words that a test's ``why`` has for it."""

from kernlane._impact.graph import Graph
from kernlane._impact.nodes import FIXTURES, Node, Part
from kernlane._impact.source.outline import EFFECTS


class Marks:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.phrases: dict[str, str] = {}

    def add(self, node: Node, phrase: str) -> None:
        self.phrases.setdefault(str(node), phrase)

    def add_all_of(self, file: str, phrase: str, *, with_effects: bool = True) -> None:
        """Every test depends on a file's effects."""
        for name in self._graph.names:
            is_an_effect = name == str(Node(file, EFFECTS)) or name.endswith(Part.OUTWARD.value)
            if name.startswith(f"{file}::") and (with_effects or not is_an_effect):
                self.phrases.setdefault(name, phrase)


def phrase_for(file: str, key: str) -> str:
    """`key` is one that `digests.differences` gives."""
    if key == EFFECTS:
        return f"what {file} does at import"
    if key == FIXTURES:
        return f"the fixtures and marks of {file}"
    return file if key.startswith(("<", "*")) else f"{file}::{key.rstrip(Part.BODY.value + Part.EXISTS.value)}"
