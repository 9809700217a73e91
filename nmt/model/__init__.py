"""The equations, on tensors. Shapes: B sentences, S source and T target positions, V target vocabulary."""
