"""oneDNN's primitives. Each is one op, whose ports have argument indices as their ids."""
