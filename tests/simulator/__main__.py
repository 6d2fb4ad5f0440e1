import runpy

from graphkiln_server.runtime.gpu import engine

from . import backend, driver

driver.install()
engine.CudaBackend = backend.InterpretedBackend
runpy.run_module("graphkiln_server")
