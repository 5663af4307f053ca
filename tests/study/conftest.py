import pytest

from tests.study.made_up import train, write_corpus


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data") / "keyed")


@pytest.fixture(scope="package")
def finished(data, tmp_path_factory):
    """The folder of an unbroken run, which no test may change."""
    out = tmp_path_factory.mktemp("finished")
    assert train(data, out) == 0
    return out


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the report takes longer than a tiny run."""
    monkeypatch.setattr("prescient_fast.study.run.write_report", lambda *_, **__: None)
    monkeypatch.setattr("prescient_fast.study.run.print_tables", lambda *_, **__: None)
