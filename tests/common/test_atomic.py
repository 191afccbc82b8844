import pytest

from nsys_recipes.common.atomic import written_whole


def test_a_file_is_replaced_only_when_it_is_whole(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")
    with written_whole(target) as draft:
        draft.write_text("new")
        assert target.read_text() == "old"
    assert target.read_text() == "new" and list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_failure_leaves_nothing(as_folder, tmp_path):
    with pytest.raises(KeyboardInterrupt), written_whole(tmp_path / "target") as draft:
        if as_folder:
            draft.mkdir()
            draft /= "file"
        draft.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
