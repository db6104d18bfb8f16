import random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from gametape.tokens import templates
from gametape.tokens.segments import SegmentEncoder
from tests.support import WORDS, create_tiny_tokenizer

PREPROCESSORS = {
    "bytes": (None, pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "prefixes the first word": (None, pre_tokenizers.Metaspace(prepend_scheme="first")),
    "prefixes every segment": (normalizers.Prepend("_"), pre_tokenizers.Whitespace()),
}
SPECIAL_TOKENS = [
    AddedToken("<a>", normalized=False),
    AddedToken("<l>", normalized=False, lstrip=True),
    AddedToken("<r>", normalized=False, rstrip=True),
    AddedToken("<w>", normalized=False, single_word=True),
    AddedToken("<n>", normalized=True),
    AddedToken("[in]", normalized=False),
    AddedToken("go[in]side", normalized=False),
    AddedToken("==", normalized=False),
    AddedToken("  ", normalized=False),
]


@pytest.mark.parametrize("style", PREPROCESSORS)
def test_segmented_encoding_matches_encoding_the_full_text(style):
    backend = Tokenizer(models.BPE())
    backend.normalizer, backend.pre_tokenizer = PREPROCESSORS[style]
    backend.train_from_iterator(
        [" ".join(WORDS) + " side\n="], trainers.BpeTrainer(show_progress=False)
    )
    backend.add_special_tokens(SPECIAL_TOKENS)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    encoder, rng = SegmentEncoder(tokenizer, tokenizer.added_tokens_decoder), random.Random(0)
    fragments = [
        *(token.content for token in SPECIAL_TOKENS),
        " ",
        " ",
        "\n",
        "go",
        "side",
        "red",
        "=",
    ]
    for _ in range(500):
        text = "".join(rng.choices(fragments, k=rng.randint(0, 8)))
        assert encoder(text) == tokenizer.encode(text, add_special_tokens=False), text


@pytest.mark.parametrize("name", ["PLAIN_TEMPLATE", "ENCODER_TEMPLATE", "BYTE_TEMPLATE"])
@pytest.mark.parametrize("prompt", [False, True])
def test_per_message_rendering_of_built_in_templates_matches_jinja(name, prompt):
    tokenizer, rng = create_tiny_tokenizer(None), random.Random(0)
    template = templates.Template(tokenizer, getattr(templates, name))
    contents = ["", " go\n", "red", "a\0b", "{{ eos_token }}"]
    for length in range(1, 20):
        roles = rng.choices(["system", "user", "assistant", "tool"], k=length)
        messages = [{"role": role, "content": rng.choice(contents)} for role in roles]
        expected = tokenizer.apply_chat_template(
            messages, add_generation_prompt=prompt, tokenize=False
        )
        assert template.render_messages(messages, prompt=prompt) == expected
