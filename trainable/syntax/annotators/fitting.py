"""Fitting Stanza models offline: a CCG tagger on the user's corpus, and a tiny parser on a grammar."""

import gzip
import io
import json
import random
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path

from trainable.errors import InputError
from trainable.progress import SILENT, Progress
from trainable.syntax.annotators.ccg import StanzaSupertagger
from trainable.syntax.annotators.isolation import isolated
from trainable.syntax.annotators.tagged_corpus import read_tagged_corpus
from trainable.syntax.conllu import Token, write_conllu

MIN_SENTENCES = 20
_PACKAGE = "fitted"
_TRAINERS = {"pos": "tagger", "lemma": "lemmatizer", "depparse": "parser"}
_BATCH_SENTENCES = 32
_EPOCHS = 6
_MIN_STEPS, _MAX_STEPS = 200, 20_000
_TINY_STEPS = 150
_MAX_HELD_OUT = 2000

_NETWORK = (
    "--lang en --no_pretrain --no_char --num_layers 1 --tag_emb_dim 16 --deep_biaff_hidden_dim 32 "
    "--word_dropout 0.05 --optim adam --beta2 0.95 --no_second_optim --augment_nopunct 0"
)
_TAGGER = (
    f"{_NETWORK} --composite_deep_biaff_hidden_dim 32 --batch_size {_BATCH_SENTENCES} --fix_eval_interval"
)
_TINY = "--word_cutoff 1 --word_emb_dim 32 --hidden_dim 48 --dropout 0.1 --lr 0.01"
_SMALL = "--word_cutoff 2 --word_emb_dim 64 --hidden_dim 128 --dropout 0.3 --lr 0.005"


def fit_tagger(corpus: Path, folder: Path, progress: Progress = SILENT) -> float:
    """Fit a CCG tagger into the new `folder`. Returns the share of held-out words that it tags rightly."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder. Name a new one.")
    # A repeated sentence on both sides of the split would flatter the score.
    distinct = {tuple(token.form for token in tokens): tokens for tokens in read_tagged_corpus(corpus)}
    sentences = [distinct[words] for words in sorted(distinct)]
    if len(sentences) < MIN_SENTENCES:
        raise InputError(
            f"{corpus} has {len(sentences)} distinct sentences, and fitting needs at least {MIN_SENTENCES}. "
            "Put an empty line between sentences, or add more."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created: {error.strerror}. Name another folder.") from error
    random.Random(0).shuffle(sentences)
    tenth = min(len(sentences) // 10, _MAX_HELD_OUT)
    test, train = sentences[:tenth], sentences[tenth:]
    steps = min(max(_EPOCHS * len(train) // _BATCH_SENTENCES, _MIN_STEPS), _MAX_STEPS)
    progress.note(f"Fitting on {len(train):,} sentences for {steps:,} steps; {len(test):,} are held out.")
    options = f"{_TAGGER} {_SMALL} {_for_steps(steps)}"
    _fit({"pos": options}, [_with_flat_parse(tokens) for tokens in train], folder, progress)
    predicted = StanzaSupertagger(folder).annotate([[token.form for token in tokens] for tokens in test])
    hits = [
        token.ccg == tag
        for tokens, tags in zip(test, predicted, strict=True)
        for token, tag in zip(tokens, tags, strict=True)
    ]
    return sum(hits) / len(hits)


def fit_tiny_parser(sentences: Sequence[Sequence[Token]], folder: Path) -> None:
    """Fit a tagger, a lemmatizer and a parser just large enough for a template grammar."""
    options = {
        "pos": f"{_TAGGER} {_TINY} {_for_steps(_TINY_STEPS)}",
        "lemma": "--dict_only",
        "depparse": f"{_NETWORK} {_TINY} --no_xpos --no_ufeats --no_checkpoint --batch_size 300 "
        + _for_steps(_TINY_STEPS),
    }
    _fit(options, sentences, folder, SILENT)


def _for_steps(steps: int) -> str:
    """Evaluate once, at the last step, and never stop early: Stanza's score ignores CCG tags."""
    return f"--max_steps {steps} --eval_interval {steps} --max_steps_before_stop {steps + 1}"


def _with_flat_parse(tokens: Sequence[Token]) -> list[Token]:
    """Stanza's trainer insists on parts of speech and a tree."""
    return [
        token._replace(upos="X", head=1 if index else 0, deprel="dep" if index else "root")
        for index, token in enumerate(tokens)
    ]


def _fit(
    options: Mapping[str, str],
    train: Sequence[Sequence[Token]],
    folder: Path,
    progress: Progress,
) -> None:
    """Run Stanza's trainer for each processor in `options`. The listing is written last."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        write_conllu(scratch / "train.conllu", train)
        write_conllu(scratch / "dev.conllu", train[:MIN_SENTENCES])
        for processor in progress.track(options, "Fitting", len(options)):
            models = scratch / "en" / processor
            arguments = [
                *("--train_file", str(scratch / "train.conllu"), "--eval_file", str(scratch / "dev.conllu")),
                *("--save_dir", str(models), "--save_name", f"{_PACKAGE}.pt"),
                *f"--shorthand en_{_PACKAGE} --device cpu --seed 1 {options[processor]}".split(),
            ]
            with isolated(), _one_thread(), redirect_stdout(io.StringIO()):
                import_module(f"stanza.models.{_TRAINERS[processor]}").main(arguments)
            _forget_origin(models / f"{_PACKAGE}.pt", temporary)
        shutil.copytree(scratch / "en", folder / "en", dirs_exist_ok=True)
    processors = ["tokenize", *options]
    english = {
        "lang_name": "English",
        "packages": {"default": dict.fromkeys(processors, _PACKAGE)},
        **{processor: {_PACKAGE: {}} for processor in processors},
    }
    (folder / "resources.json").write_text(json.dumps({"en": english}, indent=2), encoding="utf-8")


@contextmanager
def _one_thread() -> Iterator[None]:
    """The weights must not depend on the number of cores, and models this small gain nothing from more."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _forget_origin(model: Path, scratch: str) -> None:
    """Stanza records where and when it was trained, which would give equal models different digests."""
    import torch

    saved = torch.load(model, weights_only=True)
    saved["config"] = {
        name: value.replace(scratch, ".") if isinstance(value, str) else value
        for name, value in saved["config"].items()
    }
    if isinstance(saved.get("dicts"), bytes):
        saved["dicts"] = gzip.compress(gzip.decompress(saved["dicts"]), mtime=0)
    torch.save(saved, model)
