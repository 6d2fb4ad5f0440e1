"""The two op sets. Importing them fills the registry."""

from . import onednn, onnx
from .schema import Schema, find_schema

__all__ = ["Schema", "find_schema", "onednn", "onnx"]
