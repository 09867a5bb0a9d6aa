"""Numbers that stand for the code in a key. Raise one whenever that stage's results would change.

Later stages follow through their parent's key. A change that reaches only some cells raises only theirs.
"""

from trainable.settings.definitions import Settings, Stage

TEXT_REVISION = 1
REVISED_BY = ("ranking.negatives",)  # settings whose value decides the revision of their own stage


def revision(stage: Stage, settings: Settings, of_model: int) -> int:
    """`of_model` stands for the model's own equations and first weights."""
    if stage == "train":
        # The hardest negative was revised to count only where it cannot collapse the vectors.
        return of_model + (settings.used.get("ranking.negatives") == "hardest")
    if stage == "self_critical" and settings.net_dropout > 0:
        return 2  # captions are drawn and scored by one network
    return 1
