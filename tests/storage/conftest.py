import pytest


@pytest.fixture(autouse=True)
def own_cache_and_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PRESCIENT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)
