"""Builds csrc/ if nvcc is there. Without it, or if the build fails, plain PyTorch does that work."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCE = Path("csrc")
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
NVCC = shutil.which("nvcc") or shutil.which(TOOLKIT / "bin" / "nvcc")


class BuildWithNinja(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import ninja
        import pybind11

        folder, module = Path(self.build_temp), Path(self.get_ext_fullpath(extension.name))
        includes = [f"-I{path}" for path in (pybind11.get_include(), sysconfig.get_path("include"))]
        variables = {
            "nvcc": shlex.quote(str(NVCC)),
            "source": str(SOURCE.resolve()),
            "includes": shlex.join(includes),
            "module": module.name,
        }
        lines = [f"{name} = {ninja.escape(value)}\n" for name, value in variables.items()]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text("".join(lines) + "include $source/build.ninja\n")
        if subprocess.run([shutil.which("ninja") or Path(ninja.BIN_DIR, "ninja"), "-C", folder]).returncode:
            raise CompileError("nvcc could not build the extraction extension")
        module.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / module.name, module)


sources = [str(SOURCE / name) for name in ("extract.cu", "module.cpp")]
extension = Extension("prescient_fast._extract", sources, optional=True)
setup(
    ext_modules=[extension] if NVCC and sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildWithNinja},
)
