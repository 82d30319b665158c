"""What a sync does with one output, from three marks: generated, recorded and found. No I/O.

found               while it is generated                 once it is not
nothing             write                                 forget
what is generated   skip
what was recorded   write, or skip if generated as then   `on_stale`: refuse, prune or release
anything else       `on_edit`: refuse, overwrite or       the same, and to prune it `on_edit`
                    preserve                              must be "overwrite"
"""

from typing import Literal, NamedTuple

from surefoot.recipes.manifest import Record

OnStale = Literal["refuse", "prune", "preserve"]
OnEdit = Literal["refuse", "overwrite", "preserve"]
Verdict = Literal[
    "skip", "write", "overwrite", "preserve", "prune", "release", "forget", "edited", "stale"
]

_IF_EDITED: dict[OnEdit, tuple[Verdict, Verdict]] = {  # while it is generated, and once it is not
    "refuse": ("edited", "edited"),
    "overwrite": ("overwrite", "prune"),
    "preserve": ("preserve", "release"),
}


class Policy(NamedTuple):
    on_stale: OnStale
    on_edit: OnEdit


def decide(
    generated: str | None, record: Record | None, found: str | None, policy: Policy
) -> Verdict:
    if found is None:
        return "write" if generated else "forget"
    is_untouched = record is not None and found == record.written
    if generated is None:
        if policy.on_stale != "prune":
            return "stale" if policy.on_stale == "refuse" else "release"
        return "prune" if is_untouched else _IF_EDITED[policy.on_edit][1]
    if found == generated or (record and is_untouched and record.generated == generated):
        return "skip"
    return "write" if is_untouched else _IF_EDITED[policy.on_edit][0]
