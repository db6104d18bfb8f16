from functools import cache

import pytest

from gametape.stages.startup import silence_libraries

silence_libraries()


@pytest.fixture(autouse=True, scope="session")
def _isolate_tracking_store():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    from tests.support import save_tiny_model

    return cache(lambda *a, **k: save_tiny_model(tmp_path_factory.mktemp("model"), *a, **k))


@pytest.fixture(scope="session")
def make_backbone(model_directory):
    """A tiny base with three adapters that all change its outputs."""
    from gametape.models.adapters.handle import CRITIC, POLICY, REFERENCE
    from gametape.models.backbone import Backbone
    from gametape.models.settings import ModelSettings
    from tests.support import perturb_parameters

    def make(folder=None, *, adapters=True, **settings):
        settings = {"quantization": "none", "precision": "fp32"} | settings
        backbone = Backbone(ModelSettings(name=str(folder or model_directory()), **settings))
        for seed, name in enumerate((CRITIC, POLICY, REFERENCE) if adapters else ()):
            backbone.adapters.create_adapter(name, seed)
            perturb_parameters(
                backbone.adapters.unfreeze_adapter(backbone.adapters.get_handle(name)), seed
            ).requires_grad_(False)
        return backbone

    return make


@pytest.fixture(params=["cpu", "reference"])
def backend_name(request, monkeypatch):
    """Runs a test on each backend. GPUs use the reference backend."""
    from gametape.backends.reference import ReferenceBackend

    if request.param == "reference":
        monkeypatch.setattr("gametape.models.backbone.select_backend", ReferenceBackend)
    return request.param


@pytest.fixture(scope="session")
def chat():
    from gametape.tokens.chat import ChatFormat
    from tests.support import create_tiny_tokenizer

    return ChatFormat(create_tiny_tokenizer(), max_tokens=256)
