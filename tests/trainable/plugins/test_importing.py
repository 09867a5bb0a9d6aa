"""A plugin runs from a copy that holds all of its files, and never in an earlier version."""

import os
import sys

import pytest
import torch

from trainable.errors import InputError, PluginError
from trainable.plugins import source
from trainable.registry.reading import Plugins

TAGS = "@capsweep.tag_set('mine')\ndef tags(words):\n    {}\n    return [TAG] * len(words)\n"


def tagged(path):
    declared = Plugins([path]).registry.tag_sets["mine"]
    return declared.apply([["a"]], [["a"]])[0][0], declared.origin.code


@pytest.mark.parametrize(
    ("entry", "line", "file", "content"),
    [
        ("mine.py", "from helpers import TAG", "helpers.py", "TAG = '{}'"),
        ("mine.py", "import helpers; TAG = helpers.TAG", "helpers.py", "TAG = '{}'"),
        ("mine.py", "import tools.tags; TAG = tools.tags.TAG", "tools/tags.py", "TAG = '{}'"),
        ("mine.py", "TAG = open(__file__.removesuffix('mine.py') + 'tag.txt').read()", "tag.txt", "{}"),
        ("mine.py", "from src.text.tags import TAG", "src/text/tags.py", "TAG = '{}'"),
        ("mine.py", "TAG = open(__file__[:-8] + '/data/tag.txt').read()", "data/tag.txt", "{}"),
        (
            "mine/__init__.py",
            "TAG = open(*__import__('glob').glob(__file__[:-11] + '*.txt')).read()",
            "mine/a.txt",
            "{}",
        ),
        ("mine/__init__.py", "from .inner import TAG", "mine/inner.py", "TAG = '{}'"),
        ("mine/__init__.py", "from mine.inner import TAG", "mine/inner.py", "TAG = '{}'"),
    ],
)
def test_a_file_that_the_plugin_uses_is_copied_keyed_and_never_stale(
    plugin, tmp_path, entry, line, file, content
):
    path = plugin(TAGS.format(line), entry)
    found = []
    for tag in "AB":
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(content.format(tag))
        found.append(tagged(path.parent if "/" in entry else path))
    assert [tag for tag, _ in found] == ["A", "B"] and found[0][1] != found[1][1]
    assert not {"helpers", "tools", "mine"} & sys.modules.keys() and not [*tmp_path.rglob("__pycache__")]


def test_a_plugin_may_have_the_name_of_a_library_that_it_imports(plugin):
    assert tagged(plugin(TAGS.format("import numpy; TAG = numpy.int8.__name__"), "numpy.py"))[0] == "int8"


def test_an_edit_after_loading_changes_nothing_in_the_run(plugin):
    declared = Plugins([plugin(TAGS.format("TAG = 'OLD'"))]).registry.tag_sets["mine"]
    tagged(plugin(TAGS.format("TAG = 'NEW'")))
    assert declared.apply([["a"]], [["a"]]) == [["OLD"]]


def test_an_import_leaves_torchs_switches_and_the_working_folder_alone(plugin, capsys):
    folder = os.getcwd()  # noqa: PTH109
    lines = "torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False); print('hello')"
    lines += "; torch.set_float32_matmul_precision('high'); torch.backends.mkldnn.enabled = False"
    tagged(plugin(f"import os; os.chdir('/'); {lines}\n" + TAGS.format("TAG = 'A'")))
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)
    assert torch.backends.mkldnn.enabled and not torch.backends.cuda.matmul.allow_tf32
    assert os.getcwd() == folder and capsys.readouterr().out == ""  # noqa: PTH109


MODEL = """
@capsweep.model({})
class Mine(nn.Module):
    def __init__(self, {}): ...
    def forward(self, regions, tokens): ...
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(:\n", "mine.py, line 3: SyntaxError"),
        ("x = 1\nimport no_such_library", "mine.py, line 4: ModuleNotFoundError"),
        ("raise SystemExit(3)", "mine.py, line 3: SystemExit: 3"),
        ("x = 1", "mine.py declares nothing"),
        ("@capsweep.metric\ndef f(a, b): ...", "line 3: capsweep.metric needs a name"),
        ("@capsweep.metric('a b')\ndef f(a, b): ...", "line 3: 'a b' cannot be a name"),
        ("@capsweep.metric('m')\ndef f(a, b, c): ...", "line 3: The metric m must take a caption and"),
        (
            "@capsweep.metric('CIDEr')\ndef f(a, b): ...",
            "line 3: the name 'CIDEr' is taken by a built-in metric",
        ),
        ("@capsweep.metric('bleu-4')\ndef f(a, b): ...", "is taken by a built-in metric"),
        ("@capsweep.metric('loss')\ndef f(a, b): ...", "is taken by capsweep itself"),
        ("@capsweep.tag_set('POS')\ndef f(a): ...", "is taken by a built-in tag set"),
        (TAGS.format("pass") * 2, "line 7: the name 'mine' is taken by the tag set at .*mine.py, line 3"),
        (MODEL.format("'BUTD'", ""), "is taken by a built-in model"),
        (MODEL.format("'train'", ""), "is taken by capsweep itself"),
        (MODEL.format("'m'", "width: int"), "line 3: The parameter 'width' of Mine needs a default"),
        (MODEL.format("'m'", "width: int = 0.5"), "The default of 'width' cannot be 0.5"),
        (MODEL.format("'m', defaults={'lr': 1}", ""), "line 3: in the defaults of m: unknown setting 'lr'"),
        ("@capsweep.model('m')\nclass M(nn.Module): ...", "needs a method forward"),
        ("@capsweep.model('m')\nclass M: ...", "derived from torch.nn.Module"),
        (
            "@capsweep.model('m')\nclass M(capsweep.built_in('butd')):\n    def forward(s): ...",
            "never called",
        ),
    ],
)
def test_a_faulty_plugin_is_refused_with_its_file_and_line(plugin, code, message):
    with pytest.raises(PluginError, match=message):
        Plugins([plugin(code)])


def test_what_is_no_plugin_or_too_large_is_refused(plugin, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        Plugins([tmp_path / "absent.py"])
    with pytest.raises(InputError, match=r"neither a \.py file nor a folder with an __init__"):
        Plugins([tmp_path])
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    package = plugin(TAGS.format("pass"), "large/__init__.py").parent
    (package / "weights.bin").write_bytes(bytes(1000))
    with pytest.raises(InputError, match=r"passes the limit .* at large/weights\.bin"):
        Plugins([package])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TAG = open('tag.txt').read()", "line 5: 'tag.txt' is a relative path"),
        (
            "TAG = [*__import__('pathlib').Path(__file__).parent.glob('*.txt')]",
            "line 5: .* cannot list its folder",
        ),
        ("TAG = open(__file__[:-7] + 'TAG.TXT'.lower()).read()", "line 5: .*tag.txt was not copied"),
    ],
)
def test_a_file_that_no_key_would_cover_is_not_read(plugin, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tag.txt").write_text("A")
    with pytest.raises(PluginError, match=message):
        tagged(plugin(TAGS.format(line)))


def test_a_patch_of_pytorch_is_refused_and_undone(plugin):
    original = torch.nn.Linear.reset_parameters
    path = plugin("nn.Linear.reset_parameters = lambda self: None\n" + TAGS.format("pass"))
    for _ in range(2):
        with pytest.raises(
            PluginError, match=r"mine\.py: the function at line 3 replaces Linear\.reset_param"
        ):
            Plugins([path])
    assert torch.nn.Linear.reset_parameters is original
