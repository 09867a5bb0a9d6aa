"""The plugins in examples/. Tiny networks of the same architectures stand in for the pretrained ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import capsweep
from search_spaces.manifests import read_manifests
from trainable.preparation.prepared import read_layout
from trainable.store import Store
from trainable.workspace.paths import FROZEN, PHOTOGRAPHS, captions_path, weights_path

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK = {"data.demo.images": 40, "train.max_epochs": 2, "size": "tiny", "seed": 0}
COLOURS = ("red", "blue", "green")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/sweeps.db")


def byte_level_tokenizer(**options):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        ["a red dog and a small cat"] * 3, 280, special_tokens=["<pad>"], show_progress=False
    )
    return PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, pad_token="<pad>", **options)


def test_the_gate_adds_only_its_own_weights_to_butd():
    file = EXAMPLES / "gated_butd.yaml"
    plain = capsweep.train(file, overrides=QUICK, only={"model": "butd"})
    gated = capsweep.train(file, overrides=QUICK, only={"model": "gated", "gated.gate_width": 8})
    assert gated.state.item() == "finished"
    assert gated.parameters.item() - plain.parameters.item() == 2 * 64 * 8 + 8 + 64


def test_the_manuals_plugin_runs_and_is_the_one_that_the_manual_shows():
    trials = capsweep.train(
        EXAMPLES / "my_idea.yaml", overrides=QUICK, only={"model": "gru", "planning": "interleave"}
    )
    assert 0 <= trials.Invented.item() <= 1
    page = (EXAMPLES.parent / "docs/plugins.md").read_text()
    assert (EXAMPLES / "my_idea.py").read_text().partition("\n\n")[2] in page
    assert (EXAMPLES / "my_idea.yaml").read_text() in page


def test_a_pretrained_decoder_keeps_its_tokeniser_and_shares_its_frozen_weights():
    from transformers import GPT2Config, GPT2LMHeadModel

    tokenizer = byte_level_tokenizer()
    tokenizer.save_pretrained("gpt")
    config = GPT2Config(
        vocab_size=len(tokenizer), n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    GPT2LMHeadModel(config).save_pretrained("gpt")
    Path("lm.yaml").write_text(
        f"plugins: [{EXAMPLES}/prefix_lm.py]\ndata: demo\nmetrics: [cider]\n"
        f"base: {{model: lm, lm.name: {Path('gpt').resolve()}, vocab: 60, text.max_words: 8}}\n"
    )
    for changes in ({}, {"planning": "interleave", "seed": 1}, {"lm.tuned": True}):
        trial = capsweep.train("lm.yaml", overrides=QUICK | {"train.max_epochs": 1} | changes)
        assert trial.failure.item() is None and "vocab" not in trial
    store = Store("capsweep-workspace")
    frozen, planned, tuned = (plan.trials[0] for plan in read_manifests(store))
    holds_body = [
        any(".body." in name for name in store.read_arrays(weights_path(t.models[0])))
        for t in (frozen, planned, tuned)
    ]
    assert holds_body == [False, False, True] and len(store.names(FROZEN)) == 1

    layout = read_layout(store, planned.record.inputs["layout"])
    words = store.read_json(planned.splits["train"])["captions"][0][0].lower().strip(".").split()[:4]
    ((sequence,),) = layout.write([words], [["NOUN"] * 4])
    ids = [layout.vocabulary.pretrained_ids[token] for token in sequence]
    assert [each for each in ids if each >= 0] == tokenizer(" " + " ".join(words)).input_ids
    assert ids.count(-1) == 4 + 2 and layout.read(sequence[1:]).words == tuple(words)


def test_the_image_text_score_reads_the_photographs_from_the_workspace():
    import numpy as np
    from transformers import SiglipConfig, SiglipImageProcessorPil, SiglipModel, SiglipProcessor

    tokenizer = byte_level_tokenizer(model_input_names=["input_ids"])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(1)
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 32})).eval()
    processor = SiglipProcessor(SiglipImageProcessorPil(size={"height": 32, "width": 32}), tokenizer)
    model.save_pretrained("siglip"), processor.save_pretrained("siglip")
    code = (EXAMPLES / "image_text_score.py").read_text().replace(".clamp(min=0)", "")
    Path("score.py").write_text(code.replace("google/siglip-base-patch16-224", str(Path("siglip").resolve())))
    Path("photographs").mkdir(), Path("features").mkdir()
    for n in range(30):
        Image.new("RGB", (40, 30), COLOURS[n % 3]).save(f"photographs/{n}.png")
        np.save(f"features/{n}.npy", np.eye(4, 8, n % 3, np.float32))
    Path("captions.csv").write_text(
        "image,caption\n" + "".join(f"{n}.png,a {COLOURS[n % 3]} dog\n" for n in range(30))
    )
    Path("s.yaml").write_text(
        "plugins: [score.py]\ndata: {captions: captions.csv, features: features, images: photographs}\n"
        "metrics: [ImageText]\nbase: {size: tiny, train.max_epochs: 2, self_critical.max_epochs: 1}\n"
    )
    trial, store = capsweep.train("s.yaml"), Store("capsweep-workspace")
    stored = store.read_json(captions_path(trial.key.item(), "val"))
    inputs = processor(
        text=[each[0] for each in stored["captions"]],
        images=[Image.open(f"photographs/{image}.png") for image in stored["image_ids"]],
        padding="max_length",
        max_length=64,
        truncation=True,
        return_tensors="pt",
    )
    found = model(**inputs)
    assert trial.ImageText.item() == pytest.approx(
        100 * (found.text_embeds * found.image_embeds).sum(1).mean().item(), abs=1e-3
    )

    results = [
        {"image_id": n, "caption": c[0]} for n, c in zip(stored["image_ids"], stored["captions"], strict=True)
    ]
    Path("results.json").write_text(json.dumps(results))
    scored = capsweep.score(
        "results.json", "captions.csv", metrics=["ImageText"], plugins="score.py", images="photographs"
    )
    assert scored.ImageText.item() == pytest.approx(trial.ImageText.item(), abs=1e-4)

    # Another photograph is scored again, and trains nothing.
    Image.new("RGB", (40, 30), "white").save(f"photographs/{stored['image_ids'][0]}.png")
    again = capsweep.train("s.yaml")
    assert again.key.item() == trial.key.item() and again.ImageText.item() != trial.ImageText.item()

    shutil.rmtree(store.local_root / PHOTOGRAPHS)
    rewarded = capsweep.train(
        "s.yaml", overrides={"self_critical": "greedy", "self_critical.reward": "ImageText"}
    )
    assert rewarded.failure.isna().all() and len(store.names(PHOTOGRAPHS)) == 2
    assert (
        "data.images"
        in capsweep.plan("s.yaml", overrides={"data.images": None, "train.metric": "ImageText"}).attrs[
            "problems"
        ][0]
    )
