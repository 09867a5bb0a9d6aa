import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.errors import InputError
from trainable.syntax.conllu import Token, read_conllu, write_conllu
from trainable.syntax.imported import align
from trainable.syntax.sources import SyntaxSources
from trainable.text.tokenizer import tokenize

TREEBANK = r"""# text = The man's T-shirt (red).
1 The the DET _ _ 2 det _ Ccg=NP[nb]/N
2-3 man's _ _ _ _ _ _ _ _
2 man man NOUN _ Number=Sing|Ccg=N 6 nmod:poss _ _
3 's 's PART _ _ 2 case _ SpaceAfter=No|Ccg=(NP[nb]/N)\NP
4 T T NOUN _ _ 6 compound _ Ccg=N/N
5 - - PUNCT _ _ 6 punct _ _
6 shirt shirt NOUN _ _ 0 root _ Ccg=N
6.1 is be AUX _ _ _ _ _ _
7 -LRB- -LRB- PUNCT _ _ 8 punct _ _
8 red red ADJ _ _ 6 amod _ Ccg=NP\NP
9 ) ) PUNCT _ _ 8 punct _ _
10 . . PUNCT _ _ 6 punct _ _

1 Sheepdogs Sheepdog NOUN _ _ 2 nsubj _ Ccg=N
2 run run VERB _ _ 0 root _ Ccg=S[dcl]\NP
""".replace(" ", "\t")
SHIRT = tokenize("The man's T-shirt (red).")


@pytest.fixture
def annotated(tmp_path):
    def save(text):
        (tmp_path / "a.conllu").write_bytes(text.encode())
        return SyntaxSources(parser=tmp_path / "no model", annotations=(tmp_path / "a.conllu",))

    return save


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", "   "),
        lambda text: text.replace("\t", " \t"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: text.replace("\n", "\t\t\n\n"),
    ],
    ids=["clean", "windows", "spaces", "padded", "no empty lines", "spreadsheet"],
)
def test_annotations_are_fitted_to_the_captions_words(annotated, store, parsed, resave):
    sources = annotated(resave(TREEBANK))
    assert sources.parses([SHIRT, ["sheepdogs", "run"]], store) == [
        parsed("the/DET/2/det man/NOUN/4/nmod:poss 's/PART/2/case t-shirt/NOUN/0/root red/ADJ/4/amod"),
        parsed("sheepdogs=sheepdog/NOUN/2/nsubj run/VERB/0/root"),
    ]
    assert sources.tags("ccg", [SHIRT, []], store) == [["NP[nb]/N", "N", r"(NP[nb]/N)\NP", "N", r"NP\NP"], []]


def test_words_cut_from_one_token_form_a_compound(annotated, store, parsed):
    assert annotated(TREEBANK).parses([["sheep", "dogs", "&", "run"]], store) == [
        parsed("sheep/NOUN/2/compound dogs/NOUN/4/nsubj &/SYM/4/dep run/VERB/0/root")
    ]


def test_the_same_words_beat_the_same_letters(annotated, store):
    sources = annotated(
        TREEBANK + "\n1 sheep _ X _ _ _ _ _ _\n2 dogs _ X _ _ _ _ _ _\n3 run _ X _ _ _ _ _ _\n"
    )
    tags = sources.tags("pos", [["sheep", "dogs", "run"], ["sheepdogs", "run"]], store)
    assert tags == [["X", "X", "X"], ["NOUN", "VERB"]]


def test_a_missing_caption_is_named(annotated, store):
    with pytest.raises(InputError, match=r"'a cat' and 1 more are not in .*a\.conllu"):
        annotated(TREEBANK).tags("pos", [SHIRT, ["a", "cat"], ["a", "red", "bus"]], store)


def test_a_missing_lemma_stops_pairs_but_not_tags(annotated, store):
    sources = annotated(TREEBANK.replace("\tSheepdog\t", "\t_\t"))
    assert sources.tags("chunk", [["sheepdogs", "run"]], store) == [["B-NP", "B-VP"]]
    with pytest.raises(InputError, match="line 15: 'Sheepdogs' has no LEMMA"):
        sources.parses([["sheepdogs", "run"]], store)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tdet\t_", "\tdet", "line 2: CoNLL-U has 10 columns"),
        ("2\tdet", "two\tdet", "line 2: the head 'two'"),
        ("2\tdet", "11\tdet", "line 2: the head is word 11"),
        ("0\troot", "2\troot", "line 2: the heads run in a circle"),
        ("4\tT", "5\tT", "line 6: the word's number is '5'"),
        (TREEBANK, "# nothing\n", "holds no annotations"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(annotated, old, new, message):
    with pytest.raises(InputError, match=message):
        annotated(TREEBANK.replace(old, new)).identity("pos")


def test_what_is_written_reads_back(tmp_path):
    tokens = [Token("cats", "cat", "NOUN", 2, "nsubj", "N", 1), Token("run", None, None, 0, None, None, 2)]
    write_conllu(tmp_path / "a.conllu", [tokens])
    assert list(read_conllu(tmp_path / "a.conllu")) == [tokens]


@given(st.data())
def test_any_retokenisation_of_a_tree_is_a_tree(data):
    def cut(text):
        ends = sorted(data.draw(st.sets(st.integers(1, len(text) - 1))))
        return tuple(text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))

    forms, words = cut("abcdefghij"), cut("abcdefghij")
    order = data.draw(st.permutations(range(1, len(forms) + 1)))
    heads = {word: data.draw(st.sampled_from(order[:rank] or [0])) for rank, word in enumerate(order)}
    aligned = align([Token(form, form, "X", heads[word], "dep") for word, form in enumerate(forms, 1)], words)
    assert tuple(token.form for token in aligned) == words
    reached = {0}
    for _ in words:
        reached |= {word for word, token in enumerate(aligned, 1) if token.head in reached}
    assert len(reached) == len(words) + 1
    assert [token.head for token in aligned].count(0) == 1
