"""Builds the kernels into the wheel."""

import runpy
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        self.folder = tempfile.TemporaryDirectory()
        module = runpy.run_path(str(Path(self.root, "kernels.py")))["module"]
        module.build(self.folder.name, targets=("cpu", "spir", "ptx"))
        build_data["force_include"][self.folder.name] = "brighten"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{sysconfig.get_platform().replace('-', '_')}"

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
