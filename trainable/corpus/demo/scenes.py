"""The demo corpus's world: scenes of a subject near a landmark, drawn from a seed."""

import random
from dataclasses import dataclass

from trainable.syntax.concept_pairs import HELDOUT_SETS

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the image

_HUMAN_ACTIONS = {"eat": ("sandwich", "carrot"), "ride": ("bicycle",), "hold": ("ball", "kite")}
# What each subject can do, and to what.
ACTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "man": {**_HUMAN_ACTIONS, "stand": (), "lie": ()},
    "woman": {**_HUMAN_ACTIONS, "stand": (), "lie": ()},
    "child": {**_HUMAN_ACTIONS, "stand": (), "run": ()},
    "cat": {"eat": ("fish",), "lie": (), "stand": (), "run": ()},
    "dog": {"eat": ("sandwich",), "hold": ("ball",), "lie": (), "run": ()},
    "horse": {"eat": ("carrot",), "stand": (), "run": ()},
    "bird": {"eat": ("fish",), "fly": (), "stand": ()},
    "bus": {"wait": (), "turn": ()},
    "truck": {"wait": (), "turn": ()},
    "plane": {"fly": (), "wait": ()},
    "boat": {"float": (), "turn": ()},
    "table": {"stand": ()},
}
PEOPLE = ("man", "woman", "child")
ANIMALS = ("cat", "dog", "horse", "bird")
COLOURS = ("black", "white", "brown", "red", "blue")
SIZES = ("big", "small")
LANDMARKS = ("tree", "house", "bridge", "tower", "fence", "tent")
LANDMARK_COLOURS = ("green", "grey", "yellow")
PLACES = ("park", "field", "street", "garden", "harbour")
CLUTTER = ("cloud", "stone", "bush", "puddle")  # in the features, never in a caption
MAX_REGIONS = 8

_SIDE = {"big": 0.3, "small": 0.18}
_LANDMARK_SIDE = 0.3


@dataclass(frozen=True)
class Thing:
    noun: str
    box: Box
    colour: str | None = None
    size: str | None = None
    action: str | None = None

    @property
    def concepts(self) -> list[str]:
        return [concept for concept in (self.noun, self.colour, self.size, self.action) if concept]


@dataclass(frozen=True)
class Scene:
    place: Thing
    subject: Thing
    landmark: Thing
    target: Thing | None  # what the subject acts on
    clutter: tuple[Thing, ...]

    @property
    def things(self) -> list[Thing]:
        """From back to front."""
        return [self.place, *self.clutter, self.subject, self.landmark, *filter(None, [self.target])]

    @property
    def relation(self) -> str:
        """Where the subject is from the landmark. Nothing but the boxes tells."""
        (x, y), (landmark_x, landmark_y) = _centre(self.subject.box), _centre(self.landmark.box)
        if y - landmark_y > _LANDMARK_SIDE / 2:
            return "below"
        return "beside" if abs(x - landmark_x) > _LANDMARK_SIDE / 2 else "behind"


def make_scene(index: int, seed: int) -> Scene:
    """Scene number `index`, which is the same in a corpus of any size."""
    rng = random.Random(f"scene {seed} {index}")
    # Four scenes in seven show a concept pair, from each held-out set in turn, so that small corpora split.
    sets = list(HELDOUT_SETS.values())
    turn = index % 7
    modifier, noun = (
        rng.choice(sets[turn]).split("_") if turn < len(sets) else ("", rng.choice(list(ACTIONS)))
    )

    def choose(options: tuple[str, ...]) -> str:
        return modifier if modifier in options else rng.choice(options)

    colour = None if noun in PEOPLE else choose(COLOURS[:3] if noun in ANIMALS else COLOURS)
    size, action = choose(SIZES), choose(tuple(ACTIONS[noun]))
    x, y = rng.uniform(0.45, 0.55), rng.uniform(0.25, 0.45)
    landmark = Thing(rng.choice(LANDMARKS), _square(x, y, _LANDMARK_SIDE), rng.choice(LANDMARK_COLOURS))
    right, down = rng.choice([(rng.choice([-0.29, 0.29]), 0.02), (0.02, 0.36), (0.1, -0.08)])
    x, y = x + right, y + down
    subject = Thing(noun, _square(x, y, _SIDE[size]), colour, size, action)
    targets = ACTIONS[noun][action]
    target = Thing(rng.choice(targets), _square(x + 0.08, y + 0.08, 0.1)) if targets else None
    clutter = tuple(
        Thing(rng.choice(CLUTTER), _square(rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9), 0.08))
        for _ in range(rng.randint(0, MAX_REGIONS - 4))
    )
    return Scene(Thing(rng.choice(PLACES), (0.0, 0.0, 1.0, 1.0)), subject, landmark, target, clutter)


def all_concepts() -> list[str]:
    actions = [action for abilities in ACTIONS.values() for action in abilities]
    targets = [target for abilities in ACTIONS.values() for group in abilities.values() for target in group]
    return sorted(
        {*ACTIONS, *actions, *targets, *COLOURS, *SIZES, *LANDMARKS, *LANDMARK_COLOURS, *PLACES, *CLUTTER}
    )


def _square(x: float, y: float, side: float) -> Box:
    return x - side / 2, y - side / 2, x + side / 2, y + side / 2


def _centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
