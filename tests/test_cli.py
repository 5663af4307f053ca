import io
import sys

import pytest

from prescient_fast.cli import main
from prescient_fast.model.storage import save
from tests.storage.test_models import new_model


def test_a_terminal_that_lacks_a_letter_gives_no_traceback(tmp_path, monkeypatch):
    model = tmp_path / "模型"
    save(new_model(), model)
    for arguments in (["--help"], ["predict", model, "猫 é"], ["generate", model, "猫"]):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        sys.stdout.seek(0)
        assert stopped.value.code == 0 and sys.stdout.read()
