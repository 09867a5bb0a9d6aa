"""The built-in synthetic corpus, written as the files that a user would bring."""

import json
import random
from pathlib import Path

from trainable.corpus.demo.grammar import describe_scene
from trainable.corpus.demo.scenes import Thing, all_concepts, make_scene
from trainable.errors import InputError
from trainable.keys import seed_of
from trainable.syntax.annotators.fitting import fit_tiny_parser
from trainable.syntax.conllu import Token, write_conllu

DEMO_REVISION = 1
FEATURE_SIZE = 64

_NOISE = 0.5  # per feature, to which each concept adds or subtracts 1
_SPLIT_CYCLE = ("train", "train", "val", "train", "test", "train", "train") * 2 + (
    "train", "train", "val", "train", "test", "train",
)  # fmt: skip
_PARSER_SCENES = 400

_PAINT = {
    "black": "#222222", "white": "#ffffff", "brown": "#8a5a2b", "red": "#c8372d", "blue": "#2f62c4",
    "green": "#7fbf7a", "grey": "#b0b0b0", "yellow": "#f0d452",
}  # fmt: skip
_DARK = ("black", "brown", "red", "blue")
_CANVAS = 200


def write_demo(folder: Path, images: int, seed: int = 0) -> None:
    """Write captions.json (Karpathy), features.h5 (M2) and annotations.conllu. Ids count from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    captions = [_captions(index, seed) for index in range(images)]
    entries = [
        {
            "cocoid": index,
            "filename": f"{index}.svg",
            "split": _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)],
            "sentences": [_karpathy_sentence(tokens) for tokens in described],
        }
        for index, described in enumerate(captions)
    ]
    (folder / "captions.json").write_text(
        json.dumps({"dataset": "demo", "images": entries}), encoding="utf-8"
    )
    write_conllu(folder / "annotations.conllu", (tokens for described in captions for tokens in described))
    _write_features(folder / "features.h5", images, seed)


def fit_demo_parser(folder: Path) -> None:
    """Fit a Stanza model to the grammar. It serves generated captions as both parser and CCG tagger."""
    fit_tiny_parser([tokens for index in range(_PARSER_SCENES) for tokens in _captions(index, -1)], folder)


def draw_scene(image_id: str, seed: int = 0) -> str:
    """An SVG of the scene's boxes, with what each holds."""
    if not image_id.isdecimal():
        raise InputError(f"{image_id!r} is not an image of the demo corpus, whose ids are 0, 1, 2 and so on.")
    scene = make_scene(int(image_id), seed)
    shapes = [_drawn(thing, thing not in scene.clutter) for thing in scene.things[1:]]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_CANVAS} {_CANVAS}" width="{_CANVAS}" '
        f'height="{_CANVAS}" font-family="sans-serif" font-size="10" text-anchor="middle" role="img">'
        f"<title>{' '.join(scene.subject.concepts)}, {scene.relation} a {scene.landmark.noun}</title>"
        f'<rect width="{_CANVAS}" height="{_CANVAS}" fill="#e8f0f2"/>{"".join(shapes)}'
        f'<text x="4" y="12" text-anchor="start" fill="#444444">{scene.place.noun}</text></svg>'
    )


def _captions(index: int, seed: int) -> list[list[Token]]:
    return describe_scene(make_scene(index, seed), random.Random(f"captions {seed} {index}"))


def _karpathy_sentence(tokens: list[Token]) -> dict[str, object]:
    words = [token.form for token in tokens]
    return {"tokens": words, "raw": " ".join(words).capitalize() + "."}


def _write_features(path: Path, images: int, seed: int) -> None:
    import h5py
    import numpy as np

    # Rows of a Hadamard matrix: orthogonal, and exactly the same on every machine.
    codes = {
        concept: np.array([(-1) ** (row & column).bit_count() for column in range(FEATURE_SIZE)])
        for row, concept in enumerate(all_concepts(), 1)
    }
    with h5py.File(path, "w") as file:
        for index in range(images):
            rng = np.random.default_rng(seed_of("features", seed, index))
            things = make_scene(index, seed).things
            things = [things[position] for position in rng.permutation(len(things))]
            clean = np.array(
                [sum(codes[concept] for concept in thing.concepts) for thing in things]
            )  # [R, 64]
            noisy = clean + _NOISE * rng.standard_normal(clean.shape)
            file[f"{index}_features"] = noisy.astype(np.float32)
            file[f"{index}_boxes"] = np.array([thing.box for thing in things], dtype=np.float32)


def _drawn(thing: Thing, is_labelled: bool) -> str:
    left, top, right, bottom = (round(edge * _CANVAS) for edge in thing.box)
    shape = f'<rect x="{left}" y="{top}" width="{right - left}" height="{bottom - top}" rx="5"'
    if not is_labelled:
        return f'{shape} fill="#d3dde0"/>'
    ink = "#ffffff" if thing.colour in _DARK else "#111111"
    lines = [thing.noun, thing.action] if thing.action else [thing.noun]
    first = top + 11 if thing.action else (top + bottom) // 2 + 4
    labels = "".join(
        f'<text x="{(left + right) // 2}" y="{first + 10 * row}" fill="{ink}">{line}</text>'
        for row, line in enumerate(lines)
    )
    return f'{shape} fill="{_PAINT.get(thing.colour or "", "#f3d9c0")}" stroke="#555555"/>{labels}'
