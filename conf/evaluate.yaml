# python evaluate.py checkpoint=RUN_DIR. A setting left at null is the checkpoint's own; train.yaml explains them.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null      # a checkpoint or a run's folder; a list of them is an ensemble
hypotheses: null      # or instead a file of any system's output, one translation a line, for data.test;
                      # for several test sets, a list with a file for each
baseline: null        # either of those, or a pretrained model's name, to compare with
split: test           # val | test, of the run's own corpus
to: null              # for a model with several directions, the language to translate into

data:
  path: null          # where the run's corpus is now, if it has moved
  val: null           # the same, for a fixed validation split
  test: null          # other data to score: a pairs file or [source_file,reference_file,...]
  tests: {}           # further sets, as in +data.tests.news=news.tsv
  source_lang: null
  target_lang: null
  # For data.test these start from their defaults, since they describe a file and not the model.
  columns: null
  encoding: null
  delimiter: null
  quoted: null
  max_examples: null

search:
  beam_size: null
  beam_margin: null
  length_penalty: null
  max_length: null
  max_length_ratio: null
  replace_unknown: null
  no_repeat_ngram: null
  mbr_samples: null
  mbr_beta: null
  sample: null
  seed: null
bleu: {lowercase: null, tokenize: null}
metrics: {}           # further scores, as in metrics.NAME._target_=module.function

trainer:
  accelerator: auto
  devices: 1          # evaluation uses the first of these, so that its batches never depend on them
  precision: null

hydra:
  job: {name: evaluate, chdir: false}
  output_subdir: null
  run:
    dir: evaluations/${now:%Y-%m-%d_%H-%M-%S}_${nmt_unique:}
  sweep:
    dir: evaluations/${now:%Y-%m-%d_%H-%M-%S}_${nmt_unique:}
    subdir: ${hydra.job.num}
  help:
    app_name: nmt-evaluate
    header: "Score a checkpoint and write report.html: nmt-evaluate checkpoint=RUN_DIR"
