"""The cloning loss of a few episodes, computed by gametape and by its libraries."""

import random

import torch

from gametape.models.adapters.handle import POLICY
from gametape.models.values.features import LiveFeatures
from tests.support import compute_gradient, create_turns, generate_random_episodes

EPISODES = generate_random_episodes(random.Random(0), 6)
CONVERSATIONS = [episode.get_conversation_before(1) for episode in EPISODES]


def unfreeze_weights(backbone, name=POLICY):
    handle = backbone.adapters.get_handle(name)
    return backbone.adapters.unfreeze_adapter(handle)


def compute_batched_loss(backbone, name=POLICY):
    turns = create_turns(EPISODES, backbone.chat)
    features = LiveFeatures(backbone, backbone.adapters.get_handle(name), turns.tree)
    return -features.compute_action_log_probs(turns.get_actions(turns.rows)).sum()


def compute_batched_gradient(backbone, name=POLICY):
    weights = unfreeze_weights(backbone, name)
    return compute_gradient(weights, compute_batched_loss(backbone, name))


def compute_unbatched_loss(chat, model):
    """Run each turn separately through `model`, from `transformers` or `peft`."""
    loss = 0
    for episode in EPISODES:
        for index in episode.turns:
            prompt = chat.encode_prompt(episode.get_conversation_before(index))
            reply = chat.encode_reply(prompt, episode.messages[index])
            if chat.encoder_decoder:
                inputs = torch.tensor([prompt.tokens[:-1]])
                logits = model(input_ids=inputs, labels=torch.tensor([reply])).logits[0]
            else:
                inputs = torch.tensor([prompt.tokens + reply])
                logits = model(inputs).logits[0, -len(reply) - 1 : -1]
            loss += torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="sum")
    return loss
