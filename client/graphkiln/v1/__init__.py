"""Messages generated from `protos/graphkiln/v1`."""
