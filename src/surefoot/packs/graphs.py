"""Dependencies, among steps or among packs. No I/O."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter


def fault_in(needs: Mapping[str, Sequence[str]], absent: str) -> str | None:
    """`absent` says what it means for a name not to be among the keys."""
    for name, needed in needs.items():
        for other in needed:
            if other not in needs:
                return f"{name} depends on {other}, which is {absent}"
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return f"there is a cycle: {' -> '.join(reversed(error.args[1]))}"
    return None
