"""The GPU engine's launcher. Only `gpus` is imported before somebody asks for a GPU."""
