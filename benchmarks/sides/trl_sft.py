"""TRL's QLoRA, without activation checkpointing, in whichever way is faster: padded or packed."""

import contextlib
import sys
import tempfile
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, TrainerCallback
from trl import SFTConfig, SFTTrainer

from sides.work import ALPHA, RANK, Clock, Dialogue, Timing, Work, dtype, list_turns

PACKED_TOKENS = 1024


def sft(work: Work) -> Timing:
    with contextlib.redirect_stdout(sys.stderr):
        timings = {packing: _sft(work, packing) for packing in (False, True)}
        print(f"TRL, by packing: {timings}")
    return min(timings.values(), key=lambda timing: timing["seconds"])


def _sft(work: Work, packing: bool) -> Timing:
    tokenizer, clock = AutoTokenizer.from_pretrained(work.model), Clock()
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype(),
    )
    model = AutoModelForCausalLM.from_pretrained(
        work.model, dtype=dtype(), quantization_config=nf4, device_map="cpu"
    )

    class Ticking(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.tick()

    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            output_dir=scratch,
            num_train_epochs=1,
            per_device_train_batch_size=1 if packing else work.batch_size,
            packing=packing,
            max_length=PACKED_TOKENS,
            gradient_checkpointing=False,
            bf16=dtype() == torch.bfloat16,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        SFTTrainer(
            model,
            args=config,
            train_dataset=Dataset.from_list([_row(said, tokenizer) for said in work.dialogues]),
            processing_class=tokenizer,
            peft_config=LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"),
            callbacks=[Ticking()],
        ).train()
    return clock.timing(len(work.dialogues) / work.batch_size / len(clock.ticks))


def _row(dialogue: Dialogue, tokenizer: Any) -> dict[str, list[int]]:
    """The template marks no assistant tokens, so the mask is made here."""

    def tokens(end: int, prompt: bool) -> list[int]:
        said = tokenizer.apply_chat_template(dialogue[:end], add_generation_prompt=prompt)
        return said["input_ids"]

    spans = [
        range(len(tokens(at, True)), len(tokens(at + 1, False)) - 1) for at in list_turns(dialogue)
    ]
    whole = tokens(list_turns(dialogue)[-1] + 1, False)
    mask = [int(any(i in span for span in spans)) for i in range(len(whole))]
    return {"input_ids": whole, "assistant_masks": mask}
