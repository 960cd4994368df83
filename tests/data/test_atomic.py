import pytest

from bghr_jax.data.atomic import Journal, write_whole


def test_a_file_that_cannot_be_written_whole_stays_as_it_was(tmp_path, full_disk):
    write_whole(tmp_path / "file", b"old")
    with pytest.raises(OSError, match=str(tmp_path / "file")):
        full_disk(write_whole)(tmp_path / "file", bytes(10_000))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("link", ["hardlink_to", "symlink_to"])
def test_nothing_is_written_through_a_link(tmp_path, link):
    original, path = tmp_path / "original", tmp_path / ("n" * 255)
    original.write_bytes(b"mine")
    getattr(path, link)(original)
    write_whole(path, b"new")
    assert (original.read_bytes(), path.read_bytes()) == (b"mine", b"new")


def test_a_journal_goes_on_after_a_line_that_was_cut_short(tmp_path, full_disk):
    journal = Journal(tmp_path / "journal")
    journal.add("a", 1)
    with pytest.raises(OSError, match="journal"):
        full_disk(journal.add)("a", "x" * 5000)
    journal.add("b", 2)
    assert Journal(journal.path).items == journal.items == {"a": 1, "b": 2}
