"""From files to the pairs that a run trains on, without torch: formats, columns, checks, splits, mixture."""
