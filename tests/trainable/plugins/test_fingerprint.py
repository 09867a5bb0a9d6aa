"""An edit gives a new key to the declarations that it could change, and to no others."""

import pytest

from trainable.registry.reading import Plugins

CODE = """
import re
SCALE, UNUSED = 2, 0
STOP = {"a"}
def scaled(x):
    return x * SCALE
def content(words):
    return [word for word in words if word not in STOP]
@capsweep.model("mine")
class Mine(nn.Module):
    def forward(self, regions, tokens):
        return scaled(tokens.shape[0])
@capsweep.model("child")
class Child(Mine):
    depth = 1
@capsweep.metric("Count")
def count(caption, references):
    return len(content(re.split(" ", caption)))
@capsweep.tag_set("shape")
def shape(words):
    return ["X"] * len(words)
"""
ALL = ["mine", "child", "Count", "shape"]


def codes(path):
    return {each.name: each.origin.code for each in Plugins([path]).registry.plugins}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("def scaled(x):", "\n\n# A comment.\ndef scaled( x ) :\n    'A docstring.'", []),
        ('["X"]', "[\n  'X',\n]", []),
        ("import re", "import re\nif __name__ == '__main__':\n    print(1)", []),
        ("x * SCALE", "x + SCALE", ["mine", "child"]),
        ("depth = 1", "depth = 2", ["child"]),
        ('{"a"}', '{"the"}', ["Count"]),
        ('{"a"}', 'set(re.compile(" ").split("a the"))', ["Count"]),
        ("word not in", "word in", ["Count"]),
        ('"Count")', '"Count", higher_is_better=False)', ["Count"]),
        ('"X"', '"Y"', ["shape"]),
        ("import re", "import re, math\n@capsweep.metric('New')\ndef new(a, b): return math.pi", []),
        ("2, 0", "3, 0", ALL),
        ("import re", "import re\nre.purge()", ALL),
        ("import re", "import re, math", ALL),
    ],
)
def test_an_edit_reaches_only_the_declarations_that_it_could_change(plugin, old, new, changed):
    before, after = codes(plugin(CODE)), codes(plugin(CODE.replace(old, new)))
    assert [name for name in ALL if before[name] != after[name]] == changed


@pytest.mark.parametrize(
    "link",
    [
        "def scaled(x):\n    return globals()['content'](x)",
        "TABLE = {}\ndef listed(f):\n    TABLE['f'] = f\n    return f\n"
        "def scaled(x):\n    return TABLE['f'](x)",
    ],
)
def test_a_function_that_is_reached_without_its_name_still_counts(plugin, link):
    code = CODE.replace("def scaled(x):\n    return x * SCALE", link)
    code = code.replace("def content", "@listed\ndef content") if "listed" in link else code
    assert codes(plugin(code))["mine"] != codes(plugin(code.replace("word not in", "word in")))["mine"]


def test_the_files_name_and_line_ends_do_not_count(plugin):
    moved = plugin(CODE, "other/renamed-file.py")
    moved.write_bytes(b"\xef\xbb\xbf" + moved.read_bytes().replace(b"\n", b"\r\n"))
    assert codes(moved) == codes(plugin(CODE))


def test_a_file_that_only_the_metric_reads_counts_for_it_alone(plugin, tmp_path):
    path, found = plugin(CODE.replace('{"a"}', "open(__file__[:-7] + 'stop.txt').read().split()")), []
    for words in ("a", "the"):
        (tmp_path / "stop.txt").write_text(words)
        found.append(codes(path))
    assert [name for name in ALL if found[0][name] != found[1][name]] == ["Count"]
