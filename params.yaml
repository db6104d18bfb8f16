# To train on your own logs, set data.path and env.name. Nothing else is required.
# Add any other setting here to override its default; docs/settings.md lists them all.
# `dvc repro` writes the values that it uses to params.resolved.yaml.

seed: 0                     # of training; it does not affect the logs or the splits

# DVC defines a stage for each item of these three lists, so they must stay in this file.
# The challenger is the method with the best validation return. Without a simulator it is the one
# with the best lower bound on its estimated return, or the first listed if none has an estimate.
methods: [archer, ilql, filtered_sft]  # any of archer, ilql, mc and filtered_sft
selfplay: []                # [league] trains both roles of a game against each other
simulated_users: []         # any of clone and endpoint; policies are also evaluated with them

data:                       # the logs; see docs/logs.md
  path: null                # a file, directory, glob or Hub dataset; null generates env.name's logs

env:                        # the simulator; see docs/simulators.md
  name: helpdesk            # a built-in name, module:Class, or null for no simulator

rewards:                    # see docs/rewards.md
  components:               # the reward is their weighted sum
    outcome:                # a name of your choice
      source: logged        # or a rule, a field, a model or module:function
      weight: 1.0           # in the sum

model:                      # the base model
  name: HuggingFaceTB/SmolLM2-135M-Instruct  # a Hub name or a local directory
  quantization: nf4         # nf4 (4-bit, with double quantisation) or none
  max_tokens: 4096          # of a prompt and its reply; longer prompts lose their oldest messages
  micro_batch_tokens: 1024  # per forward pass; lower it to save memory

distributed:                # see docs/scale.md
  processes: auto           # one per GPU; more than one needs DeepSpeed
  zero_stage: 2             # 0, 1, 2 or 3

sft:                        # the behaviour clone, which every method starts from
  fit:                      # its training phase
    epochs: 1.0             # passes over the training split
    learning_rate: 1.0e-3   # the peak: it warms up for 5% of the steps, then decays to 0

archer:                     # see docs/methods.md
  expectile: 0.98           # 0.5 values the logged behaviour; near 1, its best replies
  beta: 20.0                # a turn's weight is exp(beta * advantage)

decoding:                   # saved in each export, and used to evaluate it
  temperature: null         # null selects the lowest at which replies do not loop; 0 is greedy
