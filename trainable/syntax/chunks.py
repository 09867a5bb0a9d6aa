"""IOB chunks (NP, VP, PP) by rule from a dependency parse.

Each phrase head takes the unbroken run of its own modifiers on its left, so a sequence is always valid.
"""

from trainable.syntax.sentence import Sentence

CHUNK_REVISION = 1

_NOMINAL = frozenset({"NOUN", "PROPN", "PRON", "NUM"})
_NOMINAL_ROLES = frozenset({"nsubj", "nsubj:pass", "obj", "iobj", "obl", "nmod"})
_NOUN_MODIFIERS = frozenset({"det", "det:predet", "amod", "compound", "nummod", "nmod:poss"})
_VERB_MODIFIERS = frozenset({"aux", "aux:pass", "advmod"})


def chunk_tags(sentence: Sentence) -> list[str]:
    tags = ["O"] * len(sentence.words)
    head = len(tags) - 1
    while head >= 0:
        start, phrase = head, _phrase_headed_by(sentence, head)
        if phrase:
            while start > 0 and _belongs(sentence, start - 1, head, phrase):
                start -= 1
            tags[start : head + 1] = [f"B-{phrase}"] + [f"I-{phrase}"] * (head - start)
        head = start - 1
    return tags


def _phrase_headed_by(sentence: Sentence, word: int) -> str | None:
    upos, deprel = sentence.upos[word], sentence.deprels[word]
    if deprel == "case" or (deprel == "fixed" and upos == "ADP"):
        return "PP"
    if upos in ("VERB", "AUX"):
        return "VP"
    if upos in _NOMINAL or deprel in _NOMINAL_ROLES:  # "a man in red"
        return "NP"
    return None


def _belongs(sentence: Sentence, word: int, head: int, phrase: str) -> bool:
    """Whether `word`, on the left of `head`, is one of its modifiers or a part of one."""
    # The dependent of `head` that governs `word`: "very" and "and" come with their adjectives.
    for _ in sentence.words:
        parent = sentence.heads[word] - 1
        if parent == head:
            deprel = sentence.deprels[word]
            if phrase == "NP":
                return deprel in _NOUN_MODIFIERS
            is_infinitive = deprel == "mark" and sentence.upos[word] == "PART"
            return phrase == "VP" and (deprel in _VERB_MODIFIERS or is_infinitive)
        if not 0 <= parent < head:
            break
        word = parent
    return False
