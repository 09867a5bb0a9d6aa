"""Scoring anybody's results file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainable.corpus.captions import read_captions
from trainable.corpus.features.photographs import find_photographs, read_upright
from trainable.corpus.fields import RECOGNISED, Fields
from trainable.errors import InputError, PluginError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics
from trainable.metrics.pair_recall import DEPTH
from trainable.metrics.registry import HEADLINES, METRICS
from trainable.metrics.results import read_results
from trainable.progress import SILENT, Progress
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources
from trainable.text.language import language_code, language_of
from trainable.workspace.digests import digest_files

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
    fields: Fields = RECOGNISED,
    result_fields: Fields = RECOGNISED,
    language: str | None = None,
) -> FileScores:
    """Without `metrics`, all that apply but BERTScore. One that cannot be computed here goes in `missing`."""
    if parser is not None and not parser.is_dir():
        raise InputError(f"{parser} is not a folder. --parser takes a folder of Stanza models.")
    options = MetricOptions(SyntaxSources(parser=parser), resolve_pairs(pairs))
    available = METRICS | {metric.name: metric for metric in own_metrics}
    names = _choose(metrics, options, available)
    captions, known = read_results(results, references, fields, result_fields, progress)
    ids = sorted(captions)
    try:
        spoken = language_of(
            (text for image in ids for text in known[image].captions), language and language_code(language)
        )
    except ValueError as error:
        raise InputError(f"--language cannot be {language!r}: {error}.") from None
    options = replace(options, syntax=replace(options.syntax, language=spoken))
    seen = [text for image in read_captions(training, fields, progress) for text in image.captions] or None
    evaluation = Evaluation(ids, [list(known[image].captions) for image in ids], seen, language=spoken.code)
    outputs = Outputs([captions[image] for image in ids], language=spoken.code)

    if images is not None and any(available[name].needs_photographs for name in names):
        files = dict(
            zip(ids, find_photographs(images.absolute(), [known[image] for image in ids]), strict=True)
        )
        evaluation = replace(evaluation, photograph=lambda image: read_upright(files[image]))
        options = replace(options, photographs=digest_files(list(files.values()), progress))

    scores = FileScores(ids, len(known) if len(ids) < len(known) else None)
    if spoken.is_by_character:
        progress.note("The script has no spaces between words, so it is scored by character.")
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
