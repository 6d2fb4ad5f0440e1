"""In the place of a cubin, the stand-in driver loads the variant itself."""

import dataclasses
import json
import os
import zlib

from graphkiln_kernels.cuda.emit import Cubin
from graphkiln_server.compiler.cuda import CudaBackend


class InterpretedBackend(CudaBackend):
    def build(self, variants):
        if not os.environ.get("SIMULATOR_TUNES"):
            # Timing each would be slow, so the text picks one for aligned calls and one for the rest.
            groups = ([x for x in variants if bool(x.aligned) == is_aligned] for is_aligned in (True, False))
            variants = [group[zlib.crc32(group[0].text.encode()) % len(group)] for group in groups if group]
        if os.environ.get("SIMULATOR_COMPILES"):
            assert len(super().build(variants)) == len(variants)
        return [Cubin(x, json.dumps(dataclasses.asdict(x)).encode(), shared_bytes=0) for x in variants]
