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
