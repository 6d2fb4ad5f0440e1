"""The graphkiln server: op sets, compiler, runtime and the gRPC service around them."""
