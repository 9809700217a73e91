"""A bidirectional recurrent encoder, and two recurrent decoders that attend to it."""
