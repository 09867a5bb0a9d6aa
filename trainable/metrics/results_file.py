"""Scoring anybody's results file: COCO's format, or the same with several captions under `captions`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainable.corpus.captions import MAX_CAPTION_CHARACTERS, images_by_name, read_captions
from trainable.corpus.features.photographs import find_photographs, read_upright
from trainable.corpus.image_ids import image_id, some_of
from trainable.corpus.text_files import parse_json, read_text
from trainable.errors import InputError, PluginError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics
from trainable.metrics.pair_recall import DEPTH
from trainable.metrics.registry import HEADLINES, METRICS
from trainable.progress import SILENT, Progress
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources
from trainable.text.tokenizer import MAX_CAPTION_WORDS
from trainable.workspace.digests import digest_files

_SHAPE = '[{"image_id": 42, "caption": "a dog"}, ...], or with "captions": ["best", "next", ...]'
_ON_REQUEST = frozenset({"bertscore"})  # a download, and a minute for every few thousand images


@dataclass(frozen=True)
class FileScores:
    image_ids: list[str]  # sorted, and the order of the statistics
    subset_of: int | None  # the number of images with references, if only some were scored
    values: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # metric -> why it could not be computed
    statistics: dict[str, Statistics] = field(default_factory=dict)


def score_file(
    results: Path,
    references: Sequence[Path],
    metrics: Sequence[str] | None = None,
    pairs: Sequence[str] = (),
    parser: Path | None = None,
    training: Sequence[Path] = (),
    progress: Progress = SILENT,
    own_metrics: Sequence[Metric] = (),
    images: Path | None = None,
) -> FileScores:
    """Without `metrics`, all that apply but BERTScore. One that cannot be computed here goes in `missing`."""
    if parser is not None and not parser.is_dir():
        raise InputError(f"{parser} is not a folder. --parser takes a folder of Stanza models.")
    options = MetricOptions(SyntaxSources(parser=parser), resolve_pairs(pairs))
    available = METRICS | {metric.name: metric for metric in own_metrics}
    names = _choose(metrics, options, available)
    entries = _read_entries(results)
    known = read_captions(references)
    by_name = images_by_name(known)
    if unknown := list(dict.fromkeys(name for name, _ in entries if name not in by_name)):
        raise InputError(
            f"{results}: these images have no references in {', '.join(map(str, references))}: "
            f"{some_of(unknown)}. Its images are {some_of([image.id for image in known])}. "
            "Give the references of the split that was captioned, or remove these results."
        )
    counts = Counter(by_name[name].id for name, _ in entries)
    if repeated := [image for image, count in counts.items() if count > 1]:
        raise InputError(
            f"{results}: these images have more than one entry: {some_of(repeated)}. "
            'Keep one for each image; several captions of an image go in a list under "captions".'
        )
    captions = {by_name[name].id: texts for name, texts in entries}
    ids = sorted(captions)
    seen = [text for image in read_captions(training) for text in image.captions] if training else None
    evaluation = Evaluation(ids, [list(by_name[image].captions) for image in ids], seen)
    outputs = Outputs([captions[image] for image in ids])

    if images is not None and any(available[name].needs_photographs for name in names):
        files = dict(zip(ids, find_photographs(images, [by_name[image] for image in ids]), strict=True))
        evaluation = replace(evaluation, photograph=lambda image: read_upright(files[image]))
        options = replace(options, photographs=digest_files(list(files.values()), progress))

    scores = FileScores(ids, len(known) if len(ids) < len(known) else None)
    if scores.subset_of:
        progress.note(f"Scoring a subset: {len(ids):,} of the {len(known):,} images that have references.")
    if "cider" in names and len(ids) == 1:
        progress.note("CIDEr weighs words by their rarity among the scored images, so one image scores 0.")
    if "recall" in names and (most := max(map(len, outputs.captions))) < DEPTH:
        progress.note(f"Recall@{DEPTH} is understated: no image has more than {most} caption(s).")
    for name in progress.track(names, "Scoring", len(names)):
        metric = available[name]
        try:
            metric.fetch(options)
            signature = metric.signature(options)
            statistics = metric.statistics(evaluation, outputs, options)
        except PluginError:
            raise
        except InputError as error:
            scores.missing[name] = str(error)
            continue
        if values := metric.summarize(statistics):
            scores.values.update(values)
            scores.signatures[name], scores.statistics[name] = signature, statistics
        else:
            scores.missing[name] = "No reference of the scored images holds what this metric asks for."
    return scores


def _read_entries(path: Path) -> list[tuple[str, list[str]]]:
    """Each entry's image and its captions, best first."""
    text = read_text(path)
    entries = parse_json(path, text) if text.strip() else []
    if not isinstance(entries, list):
        raise InputError(f"{path} does not hold a list. Results look like {_SHAPE}.")
    if not entries:
        raise InputError(f"{path} is empty. Results look like {_SHAPE}.")
    return [_read_entry(entry, f"{path}, entry {number}") for number, entry in enumerate(entries, 1)]


def _read_entry(entry: Any, place: str) -> tuple[str, list[str]]:
    name = entry.get("image_id") if isinstance(entry, dict) else None
    if type(name) not in (str, int, float) or not (image := image_id(str(name))):
        raise InputError(f'{place} has no number or name under "image_id". Results look like {_SHAPE}.')
    place = f"{place} (image {image})"
    captions = entry.get("captions", [entry.get("caption")])
    if not isinstance(captions, list) or not all(isinstance(caption, str) for caption in captions):
        raise InputError(f'{place} needs text under "caption", or a list of texts under "captions".')
    if "caption" in entry and captions[:1] != [entry["caption"]]:
        raise InputError(f'{place}: "caption" is not the first of "captions". Remove one of the two.')
    if any(len(text) > MAX_CAPTION_CHARACTERS or len(text.split()) > MAX_CAPTION_WORDS for text in captions):
        raise InputError(
            f"{place} has a caption of more than {MAX_CAPTION_WORDS} words or "
            f"{MAX_CAPTION_CHARACTERS:,} characters. Shorten it."
        )
    return image, captions or [""]


def _choose(metrics: Sequence[str] | None, options: MetricOptions, available: dict[str, Metric]) -> list[str]:
    if metrics is None:
        return [
            name for name, metric in available.items() if metric.applies(options) and name not in _ON_REQUEST
        ]
    # People also type the keys that they see in the output, such as CIDEr or Bleu_4.
    spellings = {key.lower(): headline.metric for key, headline in HEADLINES.items()}
    spellings |= {name.lower(): name for name in available}
    names = [spellings.get(name, name) for name in (name.strip().lower() for name in metrics) if name]
    if not names:
        raise InputError(f"No metric is named. Choose from {', '.join(available)}.")
    for name in names:
        if name not in available:
            raise InputError(f"There is no metric {name!r}. Choose from {', '.join(available)}.")
        if not available[name].applies(options):
            raise InputError(f"The metric {name} needs {available[name].needs}.")
    return list(dict.fromkeys([*names, "recall"] if options.pairs else names))
