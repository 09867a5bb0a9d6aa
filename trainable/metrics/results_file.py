"""Scoring anybody's results file: COCO's format, or the same with several captions under `captions`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainable.corpus.captions import read_captions
from trainable.corpus.image_ids import image_id
from trainable.errors import InputError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.pair_recall import DEPTH
from trainable.metrics.registry import HEADLINES, METRICS
from trainable.progress import SILENT, Progress
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources

LONGEST_CAPTION = 5000  # characters; aligning and parsing take more than linear time
_IDS_SHOWN = 10
_SHAPE = '[{"image_id": 42, "caption": "a dog"}, ...], or with "captions": ["best", "next", ...]'
_ON_REQUEST = frozenset({"bertscore"})  # a download, and a minute for every few thousand images


@dataclass(frozen=True)
class FileScores:
    image_ids: list[str]  # sorted, and the order of the statistics
    subset_of: int | None  # the number of images with references, if only some were scored
    values: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # metric -> why it could not be computed
    statistics: dict[str, dict[str, NDArray[Any]]] = field(default_factory=dict)


def score_file(
    results: Path,
    references: Sequence[Path],
    metrics: Sequence[str] | None = None,
    pairs: Sequence[str] = (),
    parser: Path | None = None,
    training: Sequence[Path] = (),
    progress: Progress = SILENT,
) -> FileScores:
    """Without `metrics`, all that apply but BERTScore. One that cannot be computed here goes in `missing`."""
    if parser is not None and not parser.is_dir():
        raise InputError(f"{parser} is not a folder. --parser takes a folder of Stanza models.")
    options = MetricOptions(SyntaxSources(parser=parser), tuple(resolve_pairs(pairs)) if pairs else ())
    names = _choose(metrics, options)
    captions = read_results(results)
    known = {image.id: list(image.captions) for image in read_captions(references) if image.captions}
    if unknown := [image for image in captions if image not in known]:
        raise InputError(
            f"{results}: no references in {', '.join(map(str, references))} for {_images(unknown)}. "
            f"The references are for {_images(list(known), shown=3)}. "
            "Give the references of the split that was captioned, or remove these results."
        )
    ids = sorted(captions)
    seen = [text for image in read_captions(training) for text in image.captions] if training else None
    evaluation = Evaluation(ids, [known[image] for image in ids], seen)
    outputs = Outputs([captions[image] for image in ids])

    scores = FileScores(ids, len(known) if len(ids) < len(known) else None)
    if scores.subset_of:
        progress.note(f"Scoring a subset: {len(ids):,} of the {len(known):,} images that have references.")
    if "cider" in names and len(ids) == 1:
        progress.note("CIDEr weighs words by their rarity among the scored images, so one image scores 0.")
    if "recall" in names and (most := max(map(len, outputs.captions))) < DEPTH:
        progress.note(f"Recall@{DEPTH} is understated: no image has more than {most} caption(s).")
    for name in progress.track(names, "Scoring", len(names)):
        metric = METRICS[name]
        try:
            metric.fetch(options)
            signature = metric.signature(options)
            statistics = metric.statistics(evaluation, outputs, options)
        except InputError as error:
            scores.missing[name] = str(error)
            continue
        if values := metric.summarize(statistics):
            scores.values.update(values)
            scores.signatures[name], scores.statistics[name] = signature, statistics
        else:
            scores.missing[name] = "No reference of the scored images holds what this metric asks for."
    return scores


def read_results(path: Path) -> dict[str, list[str]]:
    """Each image's captions, best first."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = json.loads(text) if text.strip() else []
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Results look like {_SHAPE}.") from error
    if not isinstance(entries, list):
        raise InputError(f"{path} does not hold a list. Results look like {_SHAPE}.")
    if not entries:
        raise InputError(f"{path} is empty. Results look like {_SHAPE}.")
    results = [_read_entry(entry, f"{path}, entry {number}") for number, entry in enumerate(entries, 1)]
    if repeated := [image for image, count in Counter(image for image, _ in results).items() if count > 1]:
        raise InputError(
            f"{path}: more than one entry for {_images(repeated)}. "
            'Keep one for each image; several captions of an image go in a list under "captions".'
        )
    return dict(results)


def _read_entry(entry: Any, place: str) -> tuple[str, list[str]]:
    if not isinstance(entry, dict) or "image_id" not in entry:
        raise InputError(f'{place} has no "image_id". Results look like {_SHAPE}.')
    try:
        image = image_id(entry["image_id"])
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    place = f"{place} (image {image})"
    captions = entry.get("captions", [entry.get("caption")])
    if not isinstance(captions, list) or not all(isinstance(caption, str) for caption in captions):
        raise InputError(f'{place} needs text under "caption", or a list of texts under "captions".')
    if "caption" in entry and captions[:1] != [entry["caption"]]:
        raise InputError(f'{place}: "caption" is not the first of "captions". Remove one of the two.')
    if any(len(caption) > LONGEST_CAPTION for caption in captions):
        raise InputError(f"{place} has a caption of more than {LONGEST_CAPTION:,} characters. Shorten it.")
    return image, captions or [""]


def _choose(metrics: Sequence[str] | None, options: MetricOptions) -> list[str]:
    if metrics is None:
        return [
            name for name, metric in METRICS.items() if metric.applies(options) and name not in _ON_REQUEST
        ]
    # People also type the keys that they see in the output, such as CIDEr or Bleu_4.
    spellings = {key.lower(): headline.metric for key, headline in HEADLINES.items()}
    names = [spellings.get(name, name) for name in (name.strip().lower() for name in metrics) if name]
    if not names:
        raise InputError(f"No metric is named. Choose from {', '.join(METRICS)}.")
    for name in names:
        if name not in METRICS:
            raise InputError(f"There is no metric {name!r}. Choose from {', '.join(METRICS)}.")
        if not METRICS[name].applies(options):
            raise InputError(f"The metric {name} needs {METRICS[name].needs}.")
    return list(dict.fromkeys([*names, "recall"] if options.pairs else names))


def _images(ids: Sequence[str], shown: int = _IDS_SHOWN) -> str:
    more = f" and {len(ids) - shown:,} more" if len(ids) > shown else ""
    return f"image{'s' if len(ids) > 1 else ''} {', '.join(ids[:shown])}{more}"
