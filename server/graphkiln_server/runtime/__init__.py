"""Executables, tensors, caches, and the threads and processes that work on them."""
