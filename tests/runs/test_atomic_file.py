import os

import pytest

from normlab.runs import folder


@pytest.mark.parametrize(
    ("winerror", "busy", "replaced"), [(5, 3, True), (32, 3, True), (5, 999, False), (None, 1, False)]
)
def test_a_file_that_a_reader_holds_on_windows_is_replaced_once_it_is_free(
    tmp_path, monkeypatch, winerror, busy, replaced
):
    refusal, attempts, path = PermissionError(13, "Access is denied"), [], tmp_path / "summary.json"
    refusal.winerror = winerror

    def replace(source, target, real=os.replace):
        attempts.append(target)
        if len(attempts) <= busy:
            raise refusal
        real(source, target)

    path.write_text("0\n")
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    if replaced:
        folder.write_json(path, 1)
    else:
        with pytest.raises(PermissionError):
            folder.write_json(path, 1)
    assert (path.read_text(), list(tmp_path.iterdir())) == (f"{replaced:d}\n", [path])
