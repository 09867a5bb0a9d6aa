"""The language reaches the tokeniser, the metrics and Stanza, in `score` and in a sweep."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import capsweep
from sweeps.request import Request
from trainable.metrics.java import java_version, toolkit_file
from trainable.store import Store
from trainable.syntax.sources import SyntaxSources
from trainable.text.language import Language
from trainable.workspace.paths import captions_path

needs_java = pytest.mark.skipif(java_version() is None, reason="no Java")
GERMAN = [
    ("zwei braune hunde laufen über die wiese", "ein brauner hund läuft mit dem ball über die grünen wiesen"),
    ("ein kind spielt im sand", "die kinder spielen am strand mit einem roten eimer im nassen sand"),
]


def write_files(pairs):
    Path("references.csv").write_text(
        "image,caption\n" + "".join(f"{n},{p[1]}\n" for n, p in enumerate(pairs))
    )
    Path("results.json").write_text(
        json.dumps([{"image_id": n, "caption": p[0]} for n, p in enumerate(pairs)])
    )
    return "results.json", "references.csv"


def test_unsegmented_chinese_is_scored_by_character_and_the_signature_says_so(real_data):
    folder = real_data / "ordinary-files/unsegmented-chinese"
    scores = capsweep.score(folder / "results.json", folder / "refs.csv", metrics=["cider"])
    assert scores.CIDEr.item() == pytest.approx(6.1565, abs=5e-5)
    assert "|tok:ptb-1-characters|" in scores.attrs["signatures"]["cider"]


@needs_java
def test_captions_that_are_not_english_get_no_english_score(sweep_file):
    scores = capsweep.score(*write_files(GERMAN), metrics=["meteor", "spice", "faults", "bleu"])
    assert (
        "--language" in scores.attrs["missing"]["meteor"]
        and "for English" in scores.attrs["missing"]["spice"]
    )
    assert "Bleu_1" in scores and "Dangling" not in scores


@needs_java
@pytest.mark.parametrize(
    ("language", "in_jar", "modules"),
    [("de", "de", "exact stem"), ("cs", "cz", "exact"), ("sv", "sv", "exact stem"), ("pl", "other", "exact")],
)
def test_meteor_equals_the_jars_own_score_in_that_language(sweep_file, language, in_jar, modules):
    for name, texts in zip(("test", "reference"), zip(*GERMAN, strict=True), strict=True):
        Path(name).write_text("\n".join(texts) + "\n")
    jar = ["java", "-Dfile.encoding=UTF-8", "-jar", toolkit_file("meteor/meteor-1.5.jar")]
    printed = subprocess.check_output([*jar, "test", "reference", "-l", in_jar, "-m", modules], text=True)
    scores = capsweep.score(*write_files(GERMAN), metrics=["meteor"], language=language)
    assert scores.METEOR.item() == pytest.approx(float(re.search(r"Final score: +(\S+)", printed)[1]))
    assert f"|tok:ptb-1-{language}|" in scores.attrs["signatures"]["meteor"]


def test_stanza_loads_the_models_of_the_language(grammar_model, tmp_path):
    """The toy grammar's models stand in for German ones, in a folder that has no English."""
    shutil.copytree(grammar_model / "en", tmp_path / "de")
    listing = json.loads((grammar_model / "resources.json").read_text())
    (tmp_path / "resources.json").write_text(json.dumps({"de": listing["en"]}))
    words = [["a", "red", "cat"]]
    german = SyntaxSources(tmp_path, language=Language("de"))
    assert german.tags("pos", words, Store(tmp_path / "store")) == [["DET", "ADJ", "NOUN"]]
    with pytest.raises(capsweep.InputError, match=r"language de .*stanza\.download\('de'\)"):
        SyntaxSources(grammar_model, language=Language("de")).identity("pos")
    with pytest.raises(capsweep.InputError, match="do not look English"):
        SyntaxSources(language=Language("und")).identity("pos")


def test_a_model_learns_unsegmented_captions_whole_and_writes_them_without_spaces(sweep_file):
    captions = [f"一只{animal}在公园里的绿色草地上追着红色小球快速奔跑" for animal in ("小狗", "黑猫")]
    Path("features").mkdir()
    for n in range(40):
        np.save(f"features/{n}.npy", np.eye(4, 8, 4 * (n % 2), np.float32))
    Path("captions.csv").write_text(
        "image,caption\n" + "".join(f"{n},{captions[n % 2]}。\n" for n in range(40))
    )
    data = {"captions": "captions.csv", "features": "features", "language": "zh"}
    file = sweep_file(
        data=data, base={"train.max_epochs": 20, "train.batch_size": 4, "train.lr": 0.01, "decode.beam": 1}
    )
    trial = capsweep.train(file)
    stored = Store("capsweep-workspace").read_json(captions_path(trial.key.item(), "val"))
    assert [each[0] for each in stored["captions"]] == [captions[int(n) % 2] for n in stored["image_ids"]]
    assert trial.Bleu_4.item() == pytest.approx(1)
    assert "one word long" not in str(capsweep.report(file).flaws.item())
    (problem,) = capsweep.plan(file, overrides={"planning": "interleave"}).attrs["problems"]
    assert "have no spaces between them" in problem


def corpus(name, caption, files="{}.jpg"):
    Path("features").mkdir(exist_ok=True)
    for n in range(20):
        np.save(f"features/{n}.npy", np.eye(4, 8, dtype=np.float32))
    rows = (f"{n},{files.format(n)},{caption}\n" for n in range(20))
    Path(name).write_text("image_id,file_name,caption\n" + "".join(rows))
    return name


def test_each_language_of_an_axis_keeps_its_scores(sweep_file):
    grid = [
        {"data.captions": corpus("de.csv", "ein hund läuft"), "data.language": "de"},
        {"data.captions": corpus("fr.csv", "un chien court"), "data.language": "fr"},
    ]
    file = sweep_file(data={"captions": "de.csv", "features": "features"}, grid=grid)
    for language in ("de", "fr"):
        capsweep.train(file, only={"data.language": language})
    assert capsweep.report(file).Bleu_1.notna().tolist() == [True, True]


def test_an_evaluation_set_has_its_own_language_and_never_borrows_a_strangers_features(sweep_file):
    def planned(**own):
        data = {
            "captions": corpus("en.csv", "the dog runs"),
            "features": "features",
            "evaluations": {"other": own},
        }
        return Request(sweep_file(data=data), "workspace").planner.plan()

    (trial,) = planned(captions=corpus("zh.csv", "一只狗在跑")).trials
    assert (
        "characters" in trial.signatures_on("other")["bleu"] and "characters" not in trial.signatures["bleu"]
    )
    (problem,) = planned(captions=corpus("viz.csv", "the cat sits", "VizWiz_{}.jpg")).problems
    assert "have the ids of other files of data: VizWiz_0.jpg" in problem
