"""CCG supertags, from depccg or from a Stanza tagger fitted to write them as the feature `Ccg`."""

import io
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from trainable.errors import InputError
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.annotator import Annotator, Words
from trainable.syntax.annotators.stanza_parser import load_pipeline
from trainable.syntax.conllu import CCG_FEATURE, ccg_of

# What a fitted tagger's occasional refusal to choose becomes: the commonest category of English.
_DEFAULT_CATEGORY = "N"
# The categories that depccg's own command accepts for a whole English sentence.
_ROOT_CATEGORIES = ("S[dcl]", "S[wq]", "S[q]", "S[qem]", "NP")


class StanzaSupertagger(Annotator[Words]):
    def __init__(self, folder: Path) -> None:
        super().__init__(())
        self._folder = folder

    @cached_property
    def _pipeline(self) -> Any:
        model_files.tagger_files(self._folder)
        pipeline = load_pipeline(self._folder, model_files.TAGGER_PROCESSORS)
        if CCG_FEATURE not in pipeline.processors["pos"].get_known_feats():
            raise InputError(
                f"The Stanza model in {self._folder} knows no CCG tags. {model_files.GET_TAGGER}"
            )
        return pipeline

    def _predict(self, batch: Sequence[Words]) -> list[Words]:
        document = self._pipeline([list(words) for words in batch])
        return [
            tuple(ccg_of(word.feats or "") or _DEFAULT_CATEGORY for word in sentence.words)
            for sentence in document.sentences
        ]


class DepccgSupertagger(Annotator[Words]):
    """The leaves of the best derivation or, where there is none, each word's likeliest category."""

    def __init__(self) -> None:
        super().__init__(())

    @cached_property
    def _model(self) -> tuple[Any, tuple[Any, ...]]:
        folder = model_files.depccg_folder()
        import torch
        from depccg.config import read_params
        from depccg.instance_models import load_model
        from depccg.lang import set_global_language_to

        set_global_language_to("en")
        try:
            tagger, config = load_model(str(folder), 0 if torch.cuda.is_available() else -1)
        except Exception as error:  # whatever torch makes of a damaged file
            raise InputError(
                f"depccg cannot load the model in {folder} ({type(error).__name__}). "
                "Run `depccg_en download` again."
            ) from error
        options = Namespace(disable_category_dictionary=False, disable_seen_rules=False)
        return tagger, read_params(config.config, options)

    def _predict(self, batch: Sequence[Words]) -> list[Words]:
        # depccg does not mask padding, so a sentence's scores would depend on longer ones beside it.
        return [tags for _, same_length in groupby(batch, len) for tags in self._derive(list(same_length))]

    def _derive(self, batch: list[Words]) -> list[Words]:
        tagger, (binary_rules, unary_rules, allowed, _) = self._model
        from depccg import parsing
        from depccg.cat import Category
        from depccg.types import Token

        scores, names = tagger.predict_doc([list(words) for words in batch])
        categories = [Category.parse(name) for name in names]
        document = [[Token.of_word(word) for word in words] for words in batch]
        present = {word for words in batch for word in words}
        allowed = {word: allowed[word] for word in present if word in allowed}
        document, scores = parsing.apply_category_filters(document, scores, categories, allowed)
        roots = [Category.parse(name) for name in _ROOT_CATEGORIES]
        # Above `max_chunk_size` it would start a process pool of its own.
        with redirect_stderr(io.StringIO()):  # its progress bar
            derivations = parsing.run(
                document, scores, categories, roots, binary_rules, unary_rules, max_chunk_size=len(batch)
            )
        return [
            tuple(str(leaf.cat) for leaf in best.tree.leaves)
            if best.score > float("-inf")
            else tuple(str(categories[index]) for index in score.tag_scores.argmax(1))
            for (best, *_), score in zip(derivations, scores, strict=True)
        ]
