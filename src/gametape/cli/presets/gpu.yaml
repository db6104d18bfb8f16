# QLoRA on an 8B chat model, for GPUs with 24 GB. docs/scale.md explains the choice of model.
model:
  name: ibm-granite/granite-4.1-8b
  micro_batch_tokens: 4096
  activation_checkpointing: true
  lora: {rank: 16, alpha: 32}
sft:
  fit: {learning_rate: 3.0e-4}
critic: {cache_gb: 8.0}
archer:
  cache_gb: 8.0
  actor: {learning_rate: 3.0e-4}
  text_actor: {learning_rate: 3.0e-4}
ilql:
  cache_gb: 8.0
  heads: {learning_rate: 1.0e-3}
  distil: {learning_rate: 3.0e-4}
  text_distil: {learning_rate: 3.0e-4}
mc:
  cache_gb: 8.0
  heads: {learning_rate: 1.0e-3}
  distil: {learning_rate: 3.0e-4}
filtered_sft:
  fit: {learning_rate: 3.0e-4}
