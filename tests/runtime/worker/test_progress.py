import os

import pytest

from spotwright_runtime.worker.progress import Progress, read_progress


@pytest.mark.parametrize(
    ("text", "share"), [("0.42\n", 0.42), ("21/50\n", 0.42), ("0", 0), (" 1 ", 1), ("5e-2", 0.05)]
)
def test_a_share_is_a_number_or_a_fraction(tmp_path, text, share):
    (tmp_path / "progress").write_text(text)
    assert read_progress(tmp_path / "progress") == share


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"nan",
        b"inf",
        b"inf/inf",
        b"-0.1",
        b"42",
        b"42%",
        b"1/0",
        b"1/",
        b"0.1\n0.2",
        b"\xff\0",
        b"0" * 65,
    ],
)
def test_anything_else_leaves_the_last_good_report(tmp_path, data):
    path = tmp_path / "progress"
    progress = Progress(path, None)
    for content in (b"0.5", data):
        path.write_bytes(content)
        progress.look()
    assert progress.share == 0.5


def test_only_a_small_plain_file_is_read(tmp_path):
    (tmp_path / "good").write_text("0.5")
    (tmp_path / "link").symlink_to("good")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "huge").write_text("0.5")
    os.truncate(tmp_path / "huge", 2**34)
    assert {read_progress(tmp_path / name) for name in ("link", "pipe", "folder", "huge", "missing")} == {
        None
    }
