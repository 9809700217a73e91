# Every training setting. Override any on the command line: python train.py model=luong optimizer.lr=3e-4
# experiment=auto chooses some of them from the corpus.
defaults:
  - _self_
  - data: demo            # demo | tatoeba | multi30k | multi30k_tok
  - model: bahdanau       # bahdanau | luong | transformer | pretrained, or a plug-in's architecture
  - tokenizer: word       # word | whitespace | char | subword
  - experiment: null      # a whole recipe: auto | fast | best | best_multi30k | transformer | finetune | tutorial, or FILE.yaml
  - sweep: null           # a ready sweep: teacher_forcing | architecture | data_size | optuna
  - cluster: local        # where a sweep runs: local | slurm
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 42                  # weights, dropout and batch order; data.seed fixes the split
members: 1                # train this many models side by side, from different seeds, and use them as an ensemble
test: true                # score the best checkpoint on the test split at the end
select_by: val/bleu       # what chooses best.ckpt: val/bleu | val/chrf | val/chrfpp | val/ter | val/loss, or val/NAME of your metrics
review_pairs: 200         # at the end, list this many of the least likely training pairs in review.csv; 0 is off
resume: null              # a run's folder, to carry that run on
init_from: null           # a checkpoint or run whose architecture, weights and tokenizers start a new run
teacher: null             # a run, a list of runs or a pretrained model, which translates data.extra.NAME.sources
teacher_beam: null        # its beam size for that; null is its own search, and 1 is about three times as fast
save_every_minutes: 10    # last.ckpt is saved this often, and after every epoch
prune: null               # a sweep stops its hopeless jobs early: halving | median

teacher_forcing:
  ratio: 0.5              # chance, at each step, that the decoder reads the reference and not its own choice
  final_ratio: null       # if set, the ratio moves to this value in a straight line over the run

loss:
  label_smoothing: 0.0
  rdrop: 0.0              # weight of the divergence between two dropout passes; doubles a step's cost
  guide: 0.0              # weight of a term that draws attention to the words that the corpus's alignment links
  sampled: false          # on a CPU, score only a sample of the tokens that no training target has, which is faster

optimizer:
  name: adam              # adam | adamw | muon (which leaves embeddings and biases to AdamW); or give optimizer._target_
  lr: 1.0e-3
  betas: [0.9, 0.999]
  weight_decay: 0.0       # on matrices only
  average: 0.0            # decay of a moving average of the weights, which is validated and saved; 0 is off

schedule:
  name: constant          # after the warm-up: constant | linear | cosine (both to zero) | inverse_sqrt | plateau;
                          # or give schedule._target_
  warmup: 0.0             # the rate rises from zero over this share of all steps or, if it is a whole number, this many
  decay: 0.6              # linear: share of all steps, at the end, over which it falls
  factor: 0.5             # plateau: multiply the rate by this ...
  patience: 2             # ... after this many validations in a row without a better select_by

early_stopping:
  patience: null          # stop after this many validations in a row without progress; null never stops
  monitor: ${select_by}   # or another of those scores

search:                   # for the test split and the checkpoint's later use; validation is always greedy
  beam_size: 1
  beam_margin: 3.0        # drop hypotheses this far behind the leader in log-probability; 1000 keeps the beam full
  length_penalty: 1.0     # hypotheses rank by log-probability / length ** length_penalty
  max_length_ratio: 3.0   # write at most ratio * source tokens + 10; null leaves only the next limit
  max_length: 1024        # and never more tokens than this
  replace_unknown: true   # write the most attended source word in place of <unk>
  no_repeat_ngram: 0      # against loops: no run of this many tokens twice, unless the source repeats; 0 is off
  mbr_samples: 0          # in place of the beam, keep the most typical of this many samples; 0 is off
  mbr_beta: 1.0           # of the chrF that compares them; higher gives longer output
  sample: false           # in place of the beam, write one random sample
  seed: 0                 # of the samples

bleu:
  lowercase: true         # also applies to chrF, chrF++ and ROUGE
  tokenize: null          # a sacrebleu tokeniser; null chooses by the target's script

speed:
  fast_path: true         # false trains a CPU by the plain equations, and hands freed memory back after every step
  cuda_graphs: false      # replay the whole training step as a CUDA graph
  max_graphs: 48          # further shapes run uncaptured

jobs:                     # how a sweep shares the machine
  per_gpu: 1
  cores: null             # cores for each job where there is no GPU; null divides them among the jobs

trainer:                  # any argument of lightning.Trainer may be added
  max_epochs: 12          # typing this, max_steps or max_time lifts those of the three that you do not type
  accelerator: auto
  devices: 1              # in a sweep, the GPUs per job
  precision: auto         # bf16-mixed where the hardware has bf16 natively, else 32-true
  gradient_clip_val: 1.0
  accumulate_grad_batches: 1
  log_every_n_steps: 20
  num_sanity_val_steps: 0

# Your own code, each with its arguments: see docs/extending.md.
losses: {}                # further terms of the loss: losses.NAME._target_=module.Class
metrics: {}               # further scores: metrics.NAME._target_=module.function
module: {}                # a subclass of TranslationModule: module._target_=module.Class
datamodule: {}            # a subclass of TranslationDataModule
callbacks: {}             # Lightning callbacks: callbacks.NAME._target_=module.Class
loggers: {}               # Lightning loggers, which work beside TensorBoard

hydra:
  job: {name: train, chdir: false}
  output_subdir: null     # the run writes config.yaml itself, once it knows that the folder is free
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${nmt_unique:}
  sweep:
    dir: sweeps/${now:%Y-%m-%d_%H-%M-%S}_${nmt_unique:}
    subdir: .             # a job names its folder after its settings
  callbacks:
    launcher: {_target_: nmt.experiments.launcher.RefuseOtherLaunchers}
  help:
    app_name: nmt-train
    header: "Train a translator. Add -m to sweep: nmt-train -m model=bahdanau,luong seed=1,2,3"
