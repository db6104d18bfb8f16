"""Tiny real models and small episodes."""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from gametape.envs import helpdesk
from gametape.episode import Episode, Splits
from gametape.models.adapters.handle import CRITIC, REFERENCE
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.loading.architectures import get_model_class
from gametape.models.settings import DecodingSettings, GuidanceSettings
from gametape.models.values.guidance import Guide
from gametape.tokens.tokenization import tokenize_episodes

CHATML = (
    "{% for m in messages %}<|start|>{{ m['role'] + '\\n' + m['content'] }}<|end|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|start|>{{ 'assistant\\n' }}{% endif %}"
)
WORDS = ["red", "green", "blue", "left", "right", "stop", "go", "yes", "no"]
DOOR_BY_COLOUR = {"red": "go left", "blue": "go right"}

_DECODER_CONFIG = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
}
_MODEL_CONFIGS = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "granite": _DECODER_CONFIG | {"attention_multiplier": 0.25},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "gptj": {"n_embd": 64, "n_layer": 2, "n_head": 4, "rotary_dim": 8},
    # GELU, because rounding near 0 flips the gradient of ReLU.
    "t5": {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    | {"decoder_start_token_id": 1, "feed_forward_proj": "gelu"},
    "bart": {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2, "init_std": 0.2}
    | {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128},
}


def create_tiny_tokenizer(template=CHATML):
    """Byte-level, so it encodes any text. It pads with EOS, and ends turns with another token."""
    corpus = [
        *helpdesk.QUESTIONS,
        *helpdesk.FIXES,
        *(f"My {product} is broken." for product in helpdesk.FAULTS),
        helpdesk.TECHNICIAN,
    ]
    corpus += [helpdesk.SYSTEM, "Yes. No.", "system\nuser\nassistant\n", " ".join(WORDS), *WORDS]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|eos|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|eos|>", pad_token="<|eos|>", chat_template=template
    )


def save_tiny_model(directory, architecture="llama", template=CHATML, **options):
    tokenizer = create_tiny_tokenizer(template)
    token_ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config_values = _MODEL_CONFIGS.get(architecture, _DECODER_CONFIG) | token_ids | options
    # Large initial weights let a frozen, random output projection give peaked distributions.
    config = AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), initializer_range=0.2, **config_values
    )
    torch.manual_seed(0)
    get_model_class(config).from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_tiny_encoder(directory):
    tokenizer = create_tiny_tokenizer(None)
    tokenizer.cls_token = "<|start|>"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|start|> $A <|end|>", special_tokens=[("<|start|>", 1), ("<|end|>", 2)]
    )
    config_values = _DECODER_CONFIG | {"pad_token_id": 0, "max_position_embeddings": 66}
    config = AutoConfig.for_model(
        "roberta", vocab_size=len(tokenizer), initializer_range=0.2, **config_values
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def count_letters(texts):
    """An embedding function."""
    return [[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


def create_model_policy(backbone, guide=None, seed=0, mask=None, **decoding):
    config = create_generation_config(backbone, DecodingSettings(**decoding))
    return ModelPolicy(backbone, config, guide=guide, seed=seed, mask=mask)


def create_guide(backbone, heads, shared_trunk=False, **settings):
    critic = backbone.adapters.get_handle(CRITIC)
    proposal = critic if shared_trunk else backbone.adapters.get_handle(REFERENCE)
    return Guide(heads, GuidanceSettings(**settings), critic, proposal)


def create_episode(*texts, rewards=None, name="e", **options):
    """Create an episode whose `texts` alternate between the user and the assistant."""
    messages = [
        {"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(texts)
    ]
    return Episode(name, name, messages, rewards, **options)


def generate_random_episodes(rng, count):
    """Use three words, so that episodes often share prefixes. About a quarter are truncated."""

    def sample_episode(index):
        turn_count, truncated = rng.randint(1, 3), rng.random() < 0.25
        lengths = [rng.randint(1, 3) for _ in range(2 * turn_count + truncated)]
        texts = [" ".join(rng.choices(WORDS[:3], k=length)) for length in lengths]
        rewards = [rng.gauss(0, 1) for _ in range(turn_count)]
        return create_episode(*texts, rewards=rewards, name=str(index), truncated=truncated)

    return [sample_episode(index) for index in range(count)]


def generate_free_text_logs(count, seed=0):
    """Each prompt has a new number, then a colour. The logs mostly choose the wrong door for it."""
    rng, episodes = random.Random(seed), []
    for index in range(count):
        colour, correct = rng.choice(list(DOOR_BY_COLOUR.items()))
        [wrong] = set(DOOR_BY_COLOUR.values()) - {correct}
        door = correct if rng.random() < 0.35 else wrong
        texts = f"no {rng.randrange(10**4, 10**5)}. {colour}", rng.choice(["", "yes. "]) + door
        reward = (door == correct) + rng.gauss(0, 0.3)
        episodes.append(create_episode(*texts, rewards=[reward], name=f"{seed}-{index}"))
    return episodes


def create_turns(episodes, chat, held_out=()):
    return tokenize_episodes(Splits(episodes, held_out), chat)


def perturb_parameters(module, seed=0):
    """Add noise to the parameters. New adapters and heads output zeros, which hides most bugs."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.05 * torch.randn(parameter.shape, generator=generator))
    return module


def compute_gradient(module, loss=None):
    """Backpropagate `loss` if given, then return and clear the flattened gradient of `module`."""
    if loss is not None:
        loss.backward()
    flat = torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None])
    module.zero_grad()
    assert flat.norm() > 0
    return flat


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
