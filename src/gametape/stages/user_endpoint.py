"""The `user@endpoint` stage: checks that the endpoint which simulates the user responds."""

from gametape.episode import Conversation
from gametape.evaluation.settings import RemoteUserSettings
from gametape.evaluation.user_simulator import RemoteUser
from gametape.jsonfile import write_json
from gametape.pipeline import paths
from gametape.pipeline.config.encoding import encode_settings
from gametape.pipeline.runtime.stage_context import open_stage


def run_stage() -> None:
    with open_stage("user@endpoint") as stage:
        settings = stage.read_section("user_endpoint", RemoteUserSettings)

        RemoteUser(settings).reply([Conversation([{"role": "user", "content": "Hello."}])])

        path = paths.TRAIN / "user_endpoint" / paths.MODEL / paths.ENDPOINT
        write_json(path, encode_settings(settings.model_dump()))
