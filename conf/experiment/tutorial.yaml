# @package _global_
# The additive tutorial's own split and length limit, for comparing with its scores. The other defaults are its already.
# On a corpus with several translations of a sentence, this split leaks, and the scores come out too high.
data: {split_by: pair}
search: {max_length: 40, max_length_ratio: null}
