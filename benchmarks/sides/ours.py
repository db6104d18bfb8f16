"""gametape, through its Python API."""

import random
from dataclasses import replace

import torch

from gametape import api
from gametape.metrics_recorder import MetricPoint, MetricsRecorder
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import GuidanceSettings
from gametape.models.values.guidance import Guide
from sides.work import ALPHA, NEW_TOKENS, RANK, TOP_K, Clock, Timing, Work, list_turns

SKIP = api.FitSettings(epochs=1, batch_size=1, learning_rate=1, max_steps=0)


def ilql(work: Work) -> Timing:
    job, clock = _stepwise(_create_job(work, "none"))
    _create_guide(job, _fit(work.batch_size, work.repeats + 1))
    return clock.timing()


def decoding(work: Work) -> Timing:
    job = _create_job(work, "none")
    guide, backbone = _create_guide(job, _fit(len(work.dialogues), 1)), job.backbone
    settings = api.DecodingSettings(temperature=1.0, max_new_tokens=NEW_TOKENS)
    config = create_generation_config(backbone, settings)
    config.suppress_tokens = backbone.chat.stop_tokens  # every side writes as many tokens
    policy = ModelPolicy(backbone, config, guide=guide)
    asked = [api.Conversation(dialogue[:1]) for dialogue in work.dialogues[: work.batch_size]]
    return _create_clock(job).repeat(lambda: policy.reply(asked), work.repeats).timing()


def archer(work: Work) -> Timing:
    """One pass of the critic adapter, then of its advantages, then of the actor."""
    job = _create_job(work, "none")
    critic = api.train_critic(job, api.CriticSettings(text_encoder=None, heads=SKIP, joint=SKIP))
    dialogues = max(1, round(work.batch_size * len(work.dialogues) / len(job.turns)))
    settings = api.ArcherSettings(
        heads=SKIP, joint=_fit(dialogues, 1), actor=_fit(work.batch_size, 1), beta=1, expectile=0.9
    )
    clock = _create_clock(job).repeat(lambda: api.train_archer(job, critic, settings), work.repeats)
    return clock.timing(len(job.turns) / work.batch_size)


def sft(work: Work) -> Timing:
    job, clock = _stepwise(_create_job(work, "nf4"))
    api.train_sft(job, api.SftSettings(fit=_fit(work.batch_size, 1)))
    return clock.timing()


def _create_job(work: Work, quantization: str) -> api.Job:
    rng, lora = random.Random(0), {"rank": RANK, "alpha": ALPHA}
    episodes = [
        api.Episode(str(i), str(i), dialogue, [rng.random() for _ in list_turns(dialogue)])
        for i, dialogue in enumerate(work.dialogues)
    ]
    model = api.ModelSettings(name=work.model, quantization=quantization, lora=lora)
    job = api.Job.of(api.Backbone(model), episodes)
    api.train_sft(job, api.SftSettings(fit=SKIP))
    return job


def _create_guide(job: api.Job, fit: api.FitSettings) -> Guide:
    """One trunk, every token and all four terms, as in trlx."""
    settings = api.IlqlSettings(
        trunk="shared",
        reply_lambda=0,
        guidance=GuidanceSettings(beta=1, top_k=TOP_K, min_p=0),
        heads=SKIP,
        joint=fit,
        distil=SKIP,
    )
    return api.train_ilql(job, settings)


def _fit(batch_size: int, epochs: int) -> api.FitSettings:
    return api.FitSettings(epochs=epochs, batch_size=batch_size, learning_rate=1e-4)


def _create_clock(job: api.Job) -> Clock:
    """It counts the products with the base's weights, and not attention's, LoRA's or the heads'."""
    clock, base = Clock(), job.backbone.adapters.base_model
    head = base.get_output_embeddings()
    adapted = (layer for layer in base.modules() if hasattr(layer, "lora_A"))
    trunk = sum(layer.in_features * layer.out_features for layer in adapted)

    def count(weights: int, rows: int) -> None:
        clock.operations += 2 * weights * rows * (1 + torch.is_grad_enabled())

    base.get_input_embeddings().register_forward_pre_hook(lambda _, x: count(trunk, x[0].numel()))
    head.register_forward_pre_hook(lambda _, x: count(head.weight.numel(), len(x[0])))
    return clock


def _stepwise(job: api.Job) -> tuple[api.Job, Clock]:
    clock = _create_clock(job)

    def note(point: MetricPoint) -> None:
        if "loss" in point.values:
            clock.tick()

    return replace(job, journal=MetricsRecorder(on_point=note)), clock
