"""Plain baselines, written for this benchmark. They stand in for trlx and OfflineArcher.

Batches are padded, Q heads are as wide as the vocabulary, and each turn is encoded on its own.
"""

import copy
import random
from itertools import count
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from gametape.models.loading.architectures import get_cache_argument
from sides.work import (
    ALPHA,
    NEW_TOKENS,
    RANK,
    ROBERTA,
    TOP_K,
    Clock,
    Dialogue,
    Timing,
    Work,
    dtype,
    list_turns,
)

GAMMA, WIDTH, IGNORED = 0.99, 768, -1
# A whole batch of turns would take minutes, and more memory than a laptop has.
TIMED_TURNS = 4


def ilql(work: Work) -> Timing:
    (model, tokenizer), rng = _create_actor(work), random.Random(0)
    qs, targets, v = _create_token_heads(model)
    optimizer = _create_optimizer(model, qs, v)
    tokens, attention, is_action = _pad_sequences(work.dialogues, tokenizer)
    places = pad_sequence([row.nonzero()[:, 0] for row in is_action], True, padding_value=-1)
    real, rows = (places >= 0).flatten(), torch.arange(len(tokens))[:, None]
    actions, ends = tokens[rows, places + 1].flatten(), is_action.sum(1).cumsum(0) - 1
    rewards, discounts = torch.zeros(int(real.sum())), torch.full((int(real.sum()),), GAMMA)
    rewards[ends], discounts[ends], steps = torch.tensor([rng.random() for _ in ends]), 0, count(1)

    def logged(wide: Tensor) -> Tensor:
        return wide.gather(1, actions[:, None])[real, 0].float()

    def compute_cross_entropy(wide: Tensor) -> Tensor:
        return cross_entropy(wide, actions.where(real, IGNORED), ignore_index=IGNORED)

    def step() -> None:
        output = model(tokens, attention_mask=attention, output_hidden_states=True, use_cache=False)
        states = output.hidden_states[-1][rows, places].flatten(0, 1)
        value, wide = v(states)[real, 0].float(), [q(states) for q in qs]
        with torch.no_grad():
            target = torch.minimum(*(logged(q(states)) for q in targets))
            backed_up = rewards + discounts * value.roll(-1)
        loss = _expectile_loss(value, target, 0.7)
        loss += sum(mse_loss(logged(q), backed_up) + 0.1 * compute_cross_entropy(q) for q in wide)
        _step_optimizer(
            optimizer, loss + compute_cross_entropy(output.logits[rows, places].flatten(0, 1))
        )
        if next(steps) % 5 == 0:
            _update_target(targets, qs)

    return Clock().repeat(step, work.repeats).timing()


@torch.no_grad()
def decoding(work: Work) -> Timing:
    model, tokenizer = _create_actor(work, "sdpa")
    _, targets, v = _create_token_heads(model)
    name = get_cache_argument(model.get_base_model())
    texts = [dialogue[0]["content"] for dialogue in work.dialogues[: work.batch_size]]

    def generate() -> None:
        tokens, cache = tokenizer(texts, return_tensors="pt")["input_ids"], None
        for _ in range(NEW_TOKENS):
            output = model(tokens, **{name: cache}, output_hidden_states=True)
            cache, state = output[name], output.hidden_states[-1][:, -1]
            advantage = torch.minimum(*(q(state) for q in targets)) - v(state)
            top = (output.logits[:, -1].log_softmax(1) + advantage).topk(TOP_K)
            tokens = top.indices.gather(1, top.values.float().softmax(1).multinomial(1))

    return Clock().repeat(generate, work.repeats).timing()


def archer(work: Work) -> Timing:
    """Its critic is RoBERTa, as in the original."""
    (actor, tokenizer), critic = _create_actor(work), _TurnCritic()
    target, reading = copy.deepcopy(critic), AutoTokenizer.from_pretrained(ROBERTA)
    optimizer, reading.truncation_side = _create_optimizer(actor, critic), "left"
    turns = [(dialogue, at) for dialogue in work.dialogues for at in list_turns(dialogue)]
    batch = [turns[i] for i in spread(turns, TIMED_TURNS)]

    def encoded(start: int | None, stop: int) -> Any:
        spans = (said[None if start is None else at + start : at + stop] for said, at in batch)
        texts = ["".join(message["content"] for message in span) for span in spans]
        return reading(texts, padding=True, truncation=True, return_tensors="pt")

    state, reply, following = encoded(None, 0), encoded(0, 1), encoded(None, 2)
    tokens, attention, is_action = _pad_sequences(
        [d[: at + 1] for d, at in batch], tokenizer, last=True
    )

    def step() -> None:
        with torch.no_grad():
            target_q, next_v = target.q(state, reply), target.v(following)
        mse_loss(critic.q(state, reply), GAMMA * next_v).backward()
        _expectile_loss(critic.v(state), target_q, 0.9).backward()
        with torch.no_grad():
            advantage = critic.q(state, reply).amin(0) - critic.v(state).amin(0)
        logits = actor(tokens, attention_mask=attention, use_cache=False).logits[:, :-1]
        losses = cross_entropy(logits[is_action], tokens[:, 1:][is_action], reduction="none")
        weights = advantage.exp().repeat_interleave(is_action.sum(1))
        _step_optimizer(optimizer, (weights * losses).sum() / len(batch))
        _update_target(target, critic)

    return Clock().repeat(step, work.repeats).timing(TIMED_TURNS / work.batch_size)


def spread(turns: list[tuple[Dialogue, int]], count: int) -> list[int]:
    """The middle one of each equal part, by the length of their history."""
    order = sorted(range(len(turns)), key=lambda i: len(str(turns[i][0][: turns[i][1]])))
    return [order[len(order) * (2 * part + 1) // (2 * count)] for part in range(count)]


class _TurnCritic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(ROBERTA, attn_implementation="eager")
        self.qs = nn.ModuleList(_create_mlp(2 * WIDTH, WIDTH, WIDTH, 1) for _ in range(2))
        self.vs = nn.ModuleList(_create_mlp(WIDTH, WIDTH, WIDTH, 1) for _ in range(2))
        self.to(dtype())

    def q(self, state: Any, reply: Any) -> Tensor:
        both = torch.cat([self.encoder(**text)[0][:, 0] for text in (state, reply)], 1)
        return torch.stack([head(both)[:, 0] for head in self.qs]).float()

    def v(self, state: Any) -> Tensor:
        read = self.encoder(**state)[0][:, 0]
        return torch.stack([head(read)[:, 0] for head in self.vs]).float()


def _create_actor(work: Work, attention: str = "eager") -> tuple[Any, Any]:
    """On the CPU, the fused attention kernel is the slower one in training."""
    base = AutoModelForCausalLM.from_pretrained(
        work.model, dtype=dtype(), attn_implementation=attention
    )
    lora = LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", fan_in_fan_out=True)
    model = get_peft_model(base, lora, autocast_adapter_dtype=False)
    return model.eval(), AutoTokenizer.from_pretrained(work.model)


def _create_token_heads(model: Any) -> tuple[nn.ModuleList, nn.ModuleList, nn.Module]:
    """Two Q heads, their targets, and V."""
    qs = nn.ModuleList(_create_mlp(WIDTH, 2 * WIDTH, model.config.vocab_size) for _ in range(2))
    return qs, copy.deepcopy(qs).requires_grad_(False), _create_mlp(WIDTH, 2 * WIDTH, 1)


def _create_mlp(*widths: int) -> nn.Module:
    linear = (nn.Linear(*widths[i : i + 2], dtype=dtype()) for i in range(len(widths) - 1))
    return nn.Sequential(*[part for layer in linear for part in (nn.ReLU(), layer)][1:])


def _pad_sequences(
    dialogues: list[Dialogue], tokenizer: Any, *, last: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens, their mask, and where the next is an action: in any reply, or in the `last`."""
    rows = []
    for dialogue in dialogues:
        acting, row = list_turns(dialogue)[-1 if last else 0 :], []
        for i, message in enumerate(dialogue):
            text = tokenizer.apply_chat_template([message], tokenize=False)
            row += [(token, 1, i in acting) for token in tokenizer.encode(text)]
        rows.append(torch.tensor(row[-tokenizer.model_max_length :]))
    tokens, attention, is_action = pad_sequence(rows, batch_first=True).unbind(2)
    return tokens, attention, is_action[:, 1:].bool()


def _expectile_loss(value: Tensor, target: Tensor, expectile: float) -> Tensor:
    return (torch.where(target > value, expectile, 1 - expectile) * (target - value) ** 2).mean()


def _create_optimizer(*modules: nn.Module) -> torch.optim.Optimizer:
    trained = [p for p in nn.ModuleList(modules).parameters() if p.requires_grad]
    return torch.optim.AdamW(trained, lr=1e-5, fused=True)


def _step_optimizer(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def _update_target(target: nn.Module, module: nn.Module) -> None:
    for old, new in zip(target.parameters(), module.parameters(), strict=True):
        old.lerp_(new, 0.05)
