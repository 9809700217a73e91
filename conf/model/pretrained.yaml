# A Hugging Face translator, with its own tokenizer. experiment=finetune has the settings to train one with.
defaults: [bahdanau, _self_]
architecture: pretrained
name: facebook/nllb-200-distilled-600M   # on huggingface.co, or a folder
lora: 0                   # above 0, train only adapters of this rank, which takes far less memory
dropout: 0.1
options:
  trim: true              # drop the pieces in scripts that the corpus lacks
  related: {}             # for a language that the model lacks, the one to start from: model.options.related.hch=es
