"""The CPU engine: a vector language over LLVM, kernel templates and a thread team."""
