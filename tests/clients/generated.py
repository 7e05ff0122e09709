"""Generates a client of the admin API from the protos, with protoc."""

import importlib
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).parents[2] / "proto"


def modules(*services):
    """For each file of the package, its messages and then its stubs."""
    with tempfile.TemporaryDirectory() as folder:
        options = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}", f"--python_out={folder}"]
        sources = map(str, PROTOS.rglob("*.proto"))
        assert protoc.main(["protoc", *options, f"--grpc_python_out={folder}", *sources]) == 0
        sys.path.insert(0, folder)
        names = (f"dispatchd.v1.{service}{kind}" for service in services for kind in ["_pb2", "_pb2_grpc"])
        return [importlib.import_module(name) for name in names]
