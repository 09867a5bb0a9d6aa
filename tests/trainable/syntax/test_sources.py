import json
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

from tests.processes import is_alive, wait_for
from tests.toys import Steps
from trainable.errors import InputError
from trainable.store import Store
from trainable.syntax.annotators import annotator
from trainable.syntax.annotators.dispatch import LocalWorkers, _own_workers
from trainable.syntax.sources import SyntaxSources
from trainable.syntax.tag_sets import TAG_SETS
from trainable.workspace.paths import ANNOTATIONS


@pytest.mark.parametrize("tag_set", TAG_SETS)
def test_the_demo_model_gives_the_grammars_tags(grammar_model, grammar_file, grammar_words, store, tag_set):
    sources = SyntaxSources(grammar_model, grammar_model, (grammar_file,))
    sentences = [[], *grammar_words]
    gold, predicted = sources.tags(tag_set, sentences, store), sources.tag_generated(tag_set, sentences)
    assert list(map(len, gold)) == list(map(len, predicted)) == list(map(len, sentences))
    assert sum(a == b for a, b in zip(gold, predicted, strict=True)) >= 0.97 * len(sentences)


def test_an_interrupted_run_resumes_and_nothing_is_parsed_twice(
    grammar_model, grammar_words, store, monkeypatch
):
    monkeypatch.setattr(annotator, "BATCH_SENTENCES", 10)
    sources = SyntaxSources(grammar_model)
    sentences = sorted(set(map(tuple, grammar_words)))[:50]
    children = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        sources.tags("pos", sentences, store, Steps(interrupt_at=2))
    assert psutil.Process().children() == children

    resumed = Steps()
    assert sources.parses(sentences, store, resumed, LocalWorkers(2)) == sources.parse_generated(sentences)
    assert resumed.count == 3

    again, others = Steps(), [*sentences[::-3], ()]
    for tag_set in ("pos", "dep", "chunk"):
        assert sources.tags(tag_set, others, store, again) == sources.tag_generated(tag_set, others)
    assert again.count == 0


def test_a_damaged_shard_is_made_again(grammar_file, grammar_words, store):
    sources = SyntaxSources(annotations=(grammar_file,))
    expected = sources.tags("dep", grammar_words, store)
    (shard,) = store.sizes(ANNOTATIONS)
    store.write_bytes(shard, b"PAR1")
    assert sources.tags("dep", grammar_words, store) == expected


def test_a_workers_refusal_reaches_the_caller(grammar_model, tmp_path, store):
    folder = shutil.copytree(grammar_model, tmp_path / "model")
    (folder / "en/pos/fitted.pt").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        SyntaxSources(ccg=folder).tags("ccg", [["cat"]], store)


def test_an_unguarded_script_works_and_its_workers_die_with_it(grammar_model, tmp_path, pytestconfig):
    script = tmp_path / "script.py"
    script.write_text(f"""
import pathlib, sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
from trainable.progress import Progress
from trainable.store import Store
from trainable.syntax.sources import SyntaxSources

class Pause(Progress):
    def track(self, items, label, total):
        print(next(items)["ccg"][0], flush=True)
        yield input()

sources = SyntaxSources(ccg=pathlib.Path({str(grammar_model)!r}))
sources.tags("ccg", ["a cat runs in the park".split()], Store("workspace"), Pause())
""")
    with subprocess.Popen(
        [sys.executable, script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        assert parent.stdout.readline().split()[:3] == ["NP[nb]/N", "N", r"S[dcl]\NP"]
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_for(lambda: not is_alive(worker), seconds=60)


def test_identities_follow_content_and_only_what_is_read(grammar_model, tmp_path):
    copy = shutil.copytree(grammar_model, tmp_path / "copy")
    (copy / "NOTES.txt").write_text("mine")
    plain, copied = SyntaxSources(grammar_model), SyntaxSources(copy, ccg=copy)
    assert plain.identity("pos") == copied.identity("pos") != copied.identity("dep")
    ccg = copied.identity("ccg")
    (copy / "en/depparse/fitted.pt").write_bytes(b"another parser")
    assert copied.identity("dep") != plain.identity("dep")
    assert copied.identity("ccg") == ccg


def test_word_vectors_that_a_model_depends_on_are_part_of_its_identity(grammar_model, tmp_path):
    folder = shutil.copytree(grammar_model, tmp_path / "copy")
    listing = json.loads((folder / "resources.json").read_text())
    listing["en"]["pos"]["fitted"]["dependencies"] = [{"model": "pretrain", "package": "vectors"}]
    (folder / "resources.json").write_text(json.dumps(listing))
    with pytest.raises(InputError, match=r"vectors\.pt is missing"):
        SyntaxSources(folder).identity("pos")
    (folder / "en/pretrain").mkdir()
    (folder / "en/pretrain/vectors.pt").write_bytes(b"vectors")
    assert SyntaxSources(folder).identity("pos") != SyntaxSources(grammar_model).identity("pos")


def test_a_file_of_supertags_serves_only_ccg_and_never_generated_captions(grammar_model, tmp_path):
    (tmp_path / "ccg.conllu").write_text("1\tcats\t_\t_\t_\tCcg=NP\t_\t_\t_\t_\n")
    sources = SyntaxSources(grammar_model, annotations=(tmp_path / "ccg.conllu",))
    assert sources.identity("pos") == SyntaxSources(grammar_model).identity("pos")
    assert sources.tags("ccg", [["cats"]], Store(tmp_path / "workspace")) == [["NP"]]
    with pytest.raises(InputError, match=r"capsweep fit-tagger.*depccg"):
        sources.tag_generated("ccg", [["cats"]])


def test_idle_tags_need_no_source(tmp_path, store):
    sources = SyntaxSources(tmp_path / "nothing")
    assert sources.identity("idle") == SyntaxSources().identity("idle")
    assert sources.tags("idle", [["a", "cat"], []], store) == [["IDLE", "IDLE"], []]
    with pytest.raises(InputError, match=r"no Stanza model in .*nothing"):
        sources.identity("pos")


def test_identities_need_no_heavy_library(grammar_model, pytestconfig):
    code = f"""
import pathlib, sys
import trainable.corpus.demo, trainable.syntax.heldout
from trainable.syntax.sources import SyntaxSources
folder = pathlib.Path({str(grammar_model)!r})
for need in ("pos", "ccg"):
    SyntaxSources(folder, folder).identity(need)
print(sorted({{"torch", "stanza", "depccg", "pandas", "h5py"}} & set(sys.modules)))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath, text=True) == "[]\n"
    )


@pytest.mark.parametrize(
    ("cores", "free_gib", "cards", "expected"),
    [(2, 20, 0, 2), (64, 500, 0, 64), (64, 20, 0, 10), (4, 1, 0, 1), (64, 500, 2, 16), (999, 9999, 0, 100)],
)
def test_workers_are_as_many_as_cores_memory_cards_and_batches_allow(
    monkeypatch, cores, free_gib, cards, expected
):
    monkeypatch.setattr("trainable.machine.cores", lambda: cores)
    monkeypatch.setattr("trainable.machine.free_bytes", lambda: free_gib * 2**30)
    monkeypatch.setattr("torch.cuda.device_count", lambda: cards)
    assert _own_workers(100) == expected


def test_a_stalled_guests_batch_is_done_here(grammar_model, grammar_words, store, monkeypatch):
    class Stalled(LocalWorkers):
        held, ended = [], threading.Event()

        def _remote_workers(self, *_):
            return [
                SimpleNamespace(wait_until_ready=lambda: None, annotate=self._stall, close=self.ended.set)
            ]

        def _stall(self, batch):
            self.held.append(batch)
            self.ended.wait()

    monkeypatch.setattr(annotator, "BATCH_SENTENCES", 10)
    monkeypatch.setattr("trainable.machine.cores", lambda: 1)
    sources, steps = SyntaxSources(grammar_model), Steps()
    sentences = sorted(set(map(tuple, grammar_words)))[:30]
    assert sources.parses(sentences, store, steps, Stalled()) == sources.parse_generated(sentences)
    assert (len(Stalled.held), steps.count) == (1, 3)
