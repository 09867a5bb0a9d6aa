import hashlib
import os
import time

import pytest

from tests.toys import Steps
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.workspace.digests import digest_files


@pytest.fixture
def files(tmp_path):
    for number in range(700):
        (tmp_path / str(number)).write_text(f"file {number}")
    return [tmp_path / str(number) for number in range(700)]


def plain_digest(files):
    return key_of([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def test_an_edit_that_keeps_size_and_modification_time_changes_the_digest(tmp_path, settled):
    file = tmp_path / "captions"
    file.write_text("a dog")
    before, state = digest_files([file]), file.stat()
    time.sleep(0.02)
    file.write_text("a cat")
    os.utime(file, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert digest_files([file]) != before
    (tmp_path / "copy").write_text("a dog")
    assert digest_files([tmp_path / "copy"]) == before


def test_each_file_is_read_once_whatever_the_selection_and_despite_an_interruption(files, settled):
    with pytest.raises(KeyboardInterrupt):
        digest_files(files, Steps(interrupt_at=100))
    reads = Steps()
    for chosen in (files[:500], files[::-3], files, [files[7], files[7]]):
        assert digest_files(chosen, reads) == plain_digest(chosen)
    assert reads.count == 600
    time.sleep(0.02)
    files[3].write_text("edited")
    assert digest_files(files, reads) == plain_digest(files)
    assert reads.count == 601


def test_a_file_just_written_is_not_trusted_to_stay(files, monkeypatch):
    monkeypatch.setattr("trainable.workspace.cache._SETTLING_NS", 10**15)
    reads = Steps()
    assert digest_files(files[:5], reads) == digest_files(files[:5], reads)
    assert reads.count == 10


def test_a_missing_file_is_named(files, settled):
    digest_files(files)
    files[400].unlink()
    with pytest.raises(InputError, match="400: No such file"):
        digest_files(files)
