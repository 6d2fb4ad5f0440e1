"""The two op sets, and oneDNN's primitives. Importing their modules fills the registry."""

import importlib
import pkgutil

from . import onednn, onnx, primitives
from .schema import Schema, find_schema

for _package in (onednn, onnx, primitives):
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)

__all__ = ["Schema", "find_schema"]
