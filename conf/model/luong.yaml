# Attends with the new state, and feeds its previous output into the cell. bahdanau.yaml explains every key.
defaults: [bahdanau, _self_]
architecture: luong
attention: general
decoder_size: ${.encoder_size}
embedding_dropout: 0.0
output_dropout: ${.dropout}
