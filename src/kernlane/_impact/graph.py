"""Which names of the map depend on which, in a form that is quick to store and to search."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Graph:
    names: list[str] = field(default_factory=list)
    uses: list[int] = field(default_factory=list)
    """For each name, the position in `sets` of its direct dependencies. A function's cases mostly share one set."""
    sets: list[list[int]] = field(default_factory=list)
    """Of positions in `names`."""

    @classmethod
    def of(cls, needs: Mapping[str, Collection[str]]) -> "Graph":
        names = sorted(set(needs).union(*needs.values()))
        positions = {name: position for position, name in enumerate(names)}
        sets: dict[frozenset[str], int] = {}
        uses = [sets.setdefault(frozenset(needs.get(name, ())), len(sets)) for name in names]
        return cls(names, uses, [sorted(positions[name] for name in each) for each in sets])

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __or__(self, other: "Graph") -> "Graph":
        needs: dict[str, set[str]] = {}
        for graph in (self, other):
            for name, use in zip(graph.names, graph.uses, strict=True):
                needs.setdefault(name, set()).update(graph.names[each] for each in graph.sets[use])
        return Graph.of(needs)

    def is_whole(self) -> bool:
        """As opposed to damaged."""
        fits = all(0 <= each < len(self.names) for some in self.sets for each in some)
        return fits and len(self.uses) == len(self.names) and all(0 <= each < len(self.sets) for each in self.uses)

    def dependents(self, names: Iterable[str]) -> dict[str, str | None]:
        """All that depends on `names`, each with the next name on a shortest way to one of them."""
        holders: list[list[int]] = [[] for _ in self.names]
        users: list[list[int]] = [[] for _ in self.sets]
        for position, members in enumerate(self.sets):
            for member in members:
                holders[member].append(position)
        for position, use in enumerate(self.uses):
            users[use].append(position)
        queue = [self.positions[name] for name in names if name in self.positions]
        found: dict[str, str | None] = dict.fromkeys(self.names[each] for each in queue)
        for position in queue:
            for holder in holders[position]:
                new = [user for user in users[holder] if self.names[user] not in found]
                found |= dict.fromkeys((self.names[user] for user in new), self.names[position])
                queue += new
                users[holder] = []
        return found
