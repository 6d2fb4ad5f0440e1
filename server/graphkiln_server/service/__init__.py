"""The gRPC edge. Protobuf goes no deeper than this."""
