import io

import pandas as pd
import pytest

from prescient_fast import cli
from prescient_fast.model.storage import save
from tests.analysis.models import tiny_model


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save(tiny_model("B"), folder)
    return folder


def call(arguments, capsys):
    with pytest.raises(SystemExit) as exit:
        cli.main(list(map(str, arguments)))
    return exit.value.code, capsys.readouterr()


@pytest.fixture
def run(capsys):
    """Run a command that should succeed, and return what it printed."""

    def run(*arguments):
        status, printed = call(arguments, capsys)
        assert status == 0, printed.err
        return printed

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that should fail with one line, and return that line."""

    def refusal(*arguments):
        status, printed = call(arguments, capsys)
        assert (status != 0, printed.out, printed.err.count("\n")) == (True, "", 1)
        return printed.err

    return refusal


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def scored(run, model_folder):
    """Run `prescient score`, and return its table."""

    def scored(*arguments):
        printed = run("score", model_folder, *arguments).out
        return pd.read_csv(io.StringIO(printed), sep="\t", keep_default_na=False, na_values="")

    return scored
