import copy
import json
import re
import shutil
import subprocess

import pytest

from gametape.cli.main import main
from gametape.pipeline.config.params import update_params_file
from gametape.pipeline.runtime.environment import get_activated_environment


class Project:
    """A project created by `gametape init`, and operated through its command-line tools."""

    def __init__(self, directory, model_directory):
        self.directory, self.variables = directory, {}
        main(["init", str(directory), "--preset", "smoke"])
        self.update_params(model={"name": str(model_directory)})

    def copy_to(self, directory):
        """Return a copy, with its outputs and MLflow store, that a test can modify."""
        project = copy.copy(self)
        project.directory = shutil.copytree(self.directory, directory, symlinks=True)
        project.variables = dict(self.variables)
        return project

    def update_params(self, **overlay):
        update_params_file(self.directory / "params.yaml", overlay)

    def read_output(self, name):
        return json.loads((self.directory / "outputs" / name).read_text())

    def run_command(self, *command):
        return subprocess.run(command, capture_output=True, **self._get_process_options())

    def run_checked(self, *command):
        result = self.run_command(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def start_command(self, *command):
        """Start `command` in a new process group, with stdout and stderr in one pipe."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options |= self._get_process_options()
        return subprocess.Popen(command, start_new_session=True, **options)

    def _get_process_options(self):
        variables = get_activated_environment() | {"PYTHONUNBUFFERED": "1"} | self.variables
        return {"cwd": self.directory, "env": variables, "stdin": subprocess.DEVNULL, "text": True}

    def run_pipeline(self, *targets):
        """Run `dvc repro`, store its result in `last_result`, and return the stages that ran."""
        self.last_result = self.run_checked("dvc", "repro", *targets)
        return set(re.findall(r"Running stage '(.+)'", self.last_result.stdout))

    def create_client(self):
        import mlflow

        uri = f"sqlite:///{self.directory}/mlruns/mlflow.db"
        return mlflow.MlflowClient(uri, uri)

    def find_runs(self, name=None):
        """Return the MLflow runs called `name`, or all runs, latest first."""
        client = self.create_client()
        runs = client.search_runs([client.get_experiment_by_name("gametape").experiment_id])
        return [run for run in runs if name in (None, run.info.run_name)]

    def get_latest_runs(self):
        """Return the latest MLflow run of each name."""
        return {run.info.run_name: run for run in reversed(self.find_runs())}


@pytest.fixture(scope="session")
def create_project(tmp_path_factory, model_directory):
    return lambda: Project(tmp_path_factory.mktemp("my project"), model_directory())
