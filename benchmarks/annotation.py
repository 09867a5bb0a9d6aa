"""Time annotation: the parser, reading its results back, importing CoNLL-U, and building held-out splits.

    python benchmarks/annotation.py CAPTIONS PARSER [--parsed 4000] [--workers 1 2] [--captions 617000]

The parser runs on a sample of real captions. All else runs at full size and at a tenth of it, on
distinct captions made by adding a numbered word to the sample's.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trainable.corpus.captions import read_captions
from trainable.store import Store
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.conllu import Token, write_conllu
from trainable.syntax.crew import Crew
from trainable.syntax.heldout import hold_out
from trainable.syntax.sentence import Sentence
from trainable.syntax.sources import SyntaxSources
from trainable.text.tokenizer import tokenize

CAPTIONS_PER_IMAGE = 5
Rows = list[dict[str, str | float]]


def processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@contextmanager
def timed(rows: Rows, work: str, captions: int) -> Iterator[None]:
    clock, processor = time.perf_counter(), processor_seconds()
    yield
    clock, processor = time.perf_counter() - clock, processor_seconds() - processor
    rows.append({"work": work, "captions": captions, "seconds": clock, "processor_seconds": processor})


def numbered(parses: Sequence[Sentence], count: int) -> Iterator[list[Token]]:
    for index in range(count):
        parse, word = parses[index % len(parses)], f"n{index // len(parses)}"
        fields = zip(parse.words, parse.lemmas, parse.upos, parse.heads, parse.deprels, strict=True)
        yield [*(Token(*values) for values in fields), Token(word, word, "X", 1, "dep")]


def time_at_scale(rows: Rows, parses: Sequence[Sentence], count: int, scratch: Path) -> None:
    write_conllu(scratch / f"{count}.conllu", numbered(parses, count))
    sentences = [[sys.intern(token.form) for token in tokens] for tokens in numbered(parses, count)]
    sources, store = SyntaxSources(annotations=(scratch / f"{count}.conllu",)), Store(scratch / str(count))
    with timed(rows, "import CoNLL-U", count):
        sources.parses(sentences, store)
    with timed(rows, "read stored parses", count):
        stored = sources.parses(sentences, store)
    pool = {
        str(start): stored[start : start + CAPTIONS_PER_IMAGE]
        for start in range(0, count, CAPTIONS_PER_IMAGE)
    }
    with timed(rows, "hold out six pairs", count):
        hold_out(resolve_pairs(["heldout_2"]), pool, {})


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("file", type=Path, metavar="CAPTIONS")
    options.add_argument("parser", type=Path, metavar="PARSER")
    options.add_argument("--parsed", type=int, default=4000)
    options.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options.add_argument("--captions", type=int, default=617_000)
    options.add_argument("--json", action="store_true")
    arguments = options.parse_args()

    captions = [caption for image in read_captions([arguments.file]) for caption in image.captions]
    distinct = sorted({tuple(tokenize(caption)) for caption in captions} - {()})
    sample = random.Random(0).sample(distinct, min(arguments.parsed, len(distinct)))
    rows: Rows = []
    with tempfile.TemporaryDirectory() as scratch:
        results = []
        for run, workers in enumerate(arguments.workers):
            store = Store(Path(scratch, f"run{run}"))
            with timed(rows, f"parse, workers={workers}", len(sample)):
                results.append(SyntaxSources(arguments.parser).parses(sample, store, crew=Crew(workers)))
        if any(parses != results[0] for parses in results):
            raise SystemExit("The parses depend on the number of workers.")
        for count in (arguments.captions // 10, arguments.captions):
            time_at_scale(rows, results[0], count, Path(scratch))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if arguments.json:
        print(json.dumps({"timings": rows, "peak_memory_mb": peak}))
        return
    line = "{work:20} {captions:9,} captions {seconds:7.1f} s {processor_seconds:7.1f} processor s"
    print(*(line.format(**row) for row in rows), f"peak memory {peak:,.0f} MB", sep="\n")


if __name__ == "__main__":
    main()
