# Attends with the previous state, and feeds the context into the cell.
architecture: bahdanau    # bahdanau | luong | transformer | pretrained, or a plug-in's name
attention: additive       # additive | general | dot | none, or a plug-in's name
cell: lstm                # lstm | gru
embedding_size: 256
encoder_size: 256         # each direction
decoder_size: ${nmt_twice:${.encoder_size}}
attention_size: 256       # additive scores only
scale_scores: true        # general and dot only: divide the scores by the root of decoder_size
encoder_layers: 1
decoder_layers: 1
layer_norm: false         # on the encoder's output, and in place of luong's output tanh
tie_embeddings: none      # none | target (with the output layer) | all (needs tokenizer.joint=true)
init: scaled              # scaled | plain (torch's own start, under which luong and the Transformer learn slowly)
lexical: false            # a shortcut from the attended source embeddings to the output, which helps to copy names

dropout: 0.2              # the architecture's own dropout: the keys below say where it goes
embedding_dropout: ${.dropout}
hidden_dropout: 0.0       # on the encoder's output, and between layers
output_dropout: 0.0       # on what the output layer reads
word_dropout: 0.0         # whole embeddings, on both sides

source_vectors: null      # a GloVe, word2vec or fastText text file to start the embeddings from
target_vectors: null

name: null                # these three are for model=pretrained; the last is filled in as the model is fetched
lora: 0
pretrained: null

options: {}               # a plug-in's own settings: see docs/extending.md
