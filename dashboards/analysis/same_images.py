"""Which arms were scored on the same images and references. Scores say nothing across such groups."""

from collections.abc import Sequence

from dashboards.analysis.arms import Arm


def group_by_images(arms: Sequence[Arm], split: str) -> list[list[Arm]]:
    """A stored split's path is a key of its content. An arm that has no such split is in no group."""
    groups: list[tuple[dict[str | None, str], list[Arm]]] = []
    for arm in arms:
        own = {
            heldout: path for (heldout, _), trial in arm.trials.items() if (path := trial.splits.get(split))
        }
        for paths, members in groups:
            shared = own.keys() & paths.keys()
            if shared and all(own[heldout] == paths[heldout] for heldout in shared):
                paths.update(own)
                members.append(arm)
                break
        else:
            groups += [(own, [arm])] if own else []
    return [members for _, members in groups]


def group_name(number: int) -> str:
    """A to Z, then AA."""
    return (group_name(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
