"""The Open Inference Protocol (KServe v2) for the named models, with the parts of Triton's that its clients expect."""
