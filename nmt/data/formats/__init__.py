"""One small reader for each kind of file. All give a `Table`, in which the same code finds the pairs."""
