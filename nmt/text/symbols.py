"""The ids that every vocabulary starts with. No text maps to the first three, not even the text `<pad>`."""

PAD, BOS, EOS, UNK = range(4)
SYMBOLS = ("<pad>", "<bos>", "<eos>", "<unk>")
