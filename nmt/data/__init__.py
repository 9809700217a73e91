"""Reading corpora, splitting them and cutting batches."""
