"""Time annotation: the parser, reading its results back, importing CoNLL-U, and building held-out splits.

    python -m benchmarks.annotation [CAPTIONS PARSER] [--parsed 8000] [--workers 1 2] [--captions 617000]

The parser runs on a sample of the captions; the defaults are the demo's. All else runs at full
size and at a tenth of it. Captions beyond those given are made by adding a numbered word to them.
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

from benchmarks.processes import in_fresh_process, peak_mb
from trainable.corpus.captions import read_captions
from trainable.corpus.demo import fit_demo_parser, write_demo
from trainable.store import Store
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.conllu import Token, write_conllu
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


def sample_of(file: Path, count: int) -> list[tuple[str, ...]]:
    captions = [caption for image in read_captions([file]) for caption in image.captions]
    distinct = sorted({tuple(map(sys.intern, tokenize(caption))) for caption in captions} - {()})
    random.Random(0).shuffle(distinct)
    turns = (divmod(index, len(distinct)) for index in range(count))
    return [distinct[place] + (f"n{turn}",) * bool(turn) for turn, place in turns]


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
        hold_out(resolve_pairs(["heldout_2"]), pool, {}, ())


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("file", nargs="?", type=Path, metavar="CAPTIONS")
    options.add_argument("parser", nargs="?", type=Path, metavar="PARSER")
    options.add_argument("--parsed", type=int, default=8000)
    options.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options.add_argument("--captions", type=int, default=617_000)
    options.add_argument("--json", action="store_true")
    arguments = options.parse_args()
    if arguments.file and not arguments.parser:
        options.error("give a parser with the captions")

    rows: Rows = []
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.file:
            arguments.file, arguments.parser = Path(scratch, "captions.json"), Path(scratch, "parser")
            write_demo(Path(scratch), max(20, arguments.parsed // CAPTIONS_PER_IMAGE))
            in_fresh_process(fit_demo_parser, arguments.parser)
        sample = sample_of(arguments.file, arguments.parsed)
        results = []
        for run, workers in enumerate(arguments.workers):
            store = Store(Path(scratch, f"run{run}"))
            with timed(rows, f"parse, workers={workers}", len(sample)):
                results.append(
                    SyntaxSources(arguments.parser).parses(sample, store, workers=LocalWorkers(workers))
                )
        if any(parses != results[0] for parses in results):
            raise SystemExit("The parses depend on the number of workers.")
        for count in (arguments.captions // 10, arguments.captions):
            time_at_scale(rows, results[0], count, Path(scratch))
    peak = peak_mb()
    if arguments.json:
        print(json.dumps({"timings": rows, "peak_memory_mb": peak}))
        return
    line = "{work:20} {captions:9,} captions {seconds:7.1f} s {processor_seconds:7.1f} processor s"
    print(*(line.format(**row) for row in rows), f"peak memory {peak:,.0f} MB", sep="\n")


if __name__ == "__main__":
    main()
