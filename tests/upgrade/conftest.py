import shutil

import pytest

from tests.formats.released_project import extract_project


@pytest.fixture(scope="session")
def released_project(tmp_path_factory):
    return extract_project(tmp_path_factory.mktemp("released"))


@pytest.fixture
def project(released_project, tmp_path, monkeypatch):
    """The working directory: the 0.1.0 project, without its model, outputs and registry."""
    ignored = shutil.ignore_patterns("base", "outputs", "mlruns")
    directory = shutil.copytree(released_project, tmp_path / "my project", ignore=ignored)
    monkeypatch.chdir(directory)
    return directory
