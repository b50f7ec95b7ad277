"""Builds the C extension where it can. The rest of the package's metadata is in pyproject.toml.

Without the extension pijit still installs, and runs functions as plain Python. So a build that
fails is only a warning, unless PIJIT_REQUIRE_EXTENSION is set or it was asked for in place.
"""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

SOURCES = Path("pijit", "runtime", "c")
FLAGS = ["-O2", "-std=gnu11", "-ffp-contract=off", "-fvisibility=hidden", "-fwrapv"]
# Without evex512, Zig cannot compile the functions that are marked for AVX-512.
WINDOWS_FLAGS = ["-target", "x86_64-windows-gnu", "-mevex512", "-DMS_WIN64=", "-shared", "-s"]

DEPENDENCIES = ["bytecode>=0.19.3", "numpy>=2.2", "platformdirs>=4", "rich>=13"]
# The marker is for tools that lock one set of requirements for many platforms.
LLVMLITE = (
    "llvmlite>=0.45,<0.51; platform_machine in 'x86_64 aarch64' and sys_platform == 'linux'"
    " or platform_machine == 'arm64' and sys_platform == 'darwin'"
    " or platform_machine == 'AMD64' and sys_platform == 'win32'"
)
OLDEST_PYTHON = (3, 11)
OLDEST_GLIBC_OF_LLVMLITE = (2, 27)


def is_required():
    return os.environ.get("PIJIT_REQUIRE_EXTENSION", "") not in ("", "0")


class BuildExtension(build_ext):
    def run(self):
        self.must_build = is_required() or (self.inplace and not self.editable_mode)
        super().run()

    def build_extension(self, extension):
        import numpy

        extension.include_dirs.append(numpy.get_include())
        try:
            if sys.platform == "win32":
                self.build_with_zig(extension)
            else:
                super().build_extension(extension)
        except (BaseError, CCompilerError, OSError) as error:
            if self.must_build:
                sys.exit(f"pijit's C extension cannot be built: {error}")
            self.warn(f"pijit will run functions as plain Python, with no C extension: {error}")

    def build_with_zig(self, extension):
        """The sources use extensions of GCC and Clang that Microsoft's compiler lacks."""
        built = Path(self.build_temp, "_native.pyd")
        target = Path(self.get_ext_fullpath(extension.name))
        for path in (built, target):
            path.parent.mkdir(parents=True, exist_ok=True)
        headers = [f"-I{path}" for path in (*extension.include_dirs, sysconfig.get_path("include"))]
        python = Path(sys.base_prefix, "libs", "python{}{}.lib".format(*sys.version_info))
        compiler = [sys.executable, "-m", "ziglang", "cc", *WINDOWS_FLAGS, *FLAGS, *headers]
        if status := subprocess.call([*compiler, *extension.sources, python, "-o", built]):
            raise CCompilerError(f"Zig's compiler failed with exit status {status}")
        shutil.copyfile(built, target)


def main():
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit("pijit needs Python 3.11 or later, and this is {}.{}".format(*sys.version_info))
    platforms = runpy.run_path(str(Path("pijit", "platforms.py")))
    if obstacle := platforms["obstacle"]():
        if is_required():
            sys.exit(f"pijit's C extension cannot be built: {obstacle}")
        print(f"pijit will run functions as plain Python: {obstacle}", file=sys.stderr)
        setup(install_requires=DEPENDENCIES)
        return
    # No marker names the C library, and an installer would try to build llvmlite, and fail.
    glibc = platforms["glibc_version"]()
    has_wheel = glibc is None or glibc >= OLDEST_GLIBC_OF_LLVMLITE
    extension = Extension(
        "pijit.runtime._native",
        sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
        depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
        extra_compile_args=FLAGS,
        optional=True,
    )
    setup(
        install_requires=[*DEPENDENCIES, LLVMLITE] if has_wheel else DEPENDENCIES,
        ext_modules=[extension],
        cmdclass={"build_ext": BuildExtension},
    )


if __name__ == "__main__":
    main()
