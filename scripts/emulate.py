"""Builds the extension for another platform and, under an emulator, runs Python there.

    python scripts/emulate.py aarch64 FOLDER -m pytest tests/semantics
    python scripts/emulate.py windows FOLDER benchmarks/example.py
    python scripts/emulate.py macos FOLDER

It runs on Linux x86-64. FOLDER keeps that platform's Python, from conda-forge, for the next run.
It needs micromamba, the Python packages ziglang, uv and setuptools, and from Debian either
qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross, or wine. For macOS it only compiles.
"""

import argparse
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = runpy.run_path(str(CHECKOUT / "setup.py"))
REQUIREMENTS = [
    *BUILD["DEPENDENCIES"],
    BUILD["LLVMLITE"].partition(";")[0],
    *("hypothesis", "pandas", "pytest", "scipy", "threadpoolctl"),
]


def run(*command):
    if status := subprocess.call(list(map(str, command))):
        sys.exit(status)


class Platform:
    """Its names are those of conda-forge and of uv."""

    conda = wheels = extension = ""
    requirements = REQUIREMENTS

    def __init__(self, folder, version):
        self.folder, self.version = folder, version
        self.packages = folder / "lib" / f"python{version}" / "site-packages"
        self.headers = folder / "include" / f"python{version}"

    def fetch(self):
        if not (self.folder / "conda-meta").exists():
            where = "--prefix", self.folder, "--platform", self.conda, "-c", "conda-forge"
            run("micromamba", "create", "-q", "-y", *where, f"python={self.version}")
        kind = "--python-version", self.version, "--python-platform", self.wheels
        options = "-q", "--only-binary", ":all:", "--target", self.packages, *kind
        run(sys.executable, "-m", "uv", "pip", "install", *options, *self.requirements)

    def install(self):
        unwanted = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(
            CHECKOUT / "pijit", self.packages / "pijit", ignore=unwanted, dirs_exist_ok=True
        )
        target = self.packages / "pijit" / "runtime" / self.extension
        changed = max(path.stat().st_mtime for path in (CHECKOUT / BUILD["SOURCES"]).iterdir())
        if target.exists() and target.stat().st_mtime > changed:
            return
        headers = f"-I{self.headers}", f"-I{self.packages / 'numpy/_core/include'}"
        sources = sorted((CHECKOUT / BUILD["SOURCES"]).glob("*.c"))
        compiler = sys.executable, "-m", "ziglang", "cc", *BUILD["FLAGS"], "-Werror", *headers
        run(*compiler, *sources, *self.flags(), "-o", target)


class Aarch64(Platform):
    conda, wheels, extension = "linux-aarch64", "aarch64-manylinux_2_28", "_native.so"

    def flags(self):
        return "-target", "aarch64-linux-gnu.2.28", "-shared"

    def python(self):
        """A script that passes for the interpreter, so that children are emulated too."""
        script, real = self.folder / "bin/emulated", self.folder / f"bin/python{self.version}"
        emulator = "qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"
        command = shlex.join([*emulator, "-0", str(script), str(real)])
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
        return [script]


class MacOS(Platform):
    conda, wheels, extension = "osx-arm64", "aarch64-apple-darwin", "_native.so"
    requirements = ("numpy",)

    def fetch(self):
        os.environ["CONDA_OVERRIDE_OSX"] = "14.0"
        super().fetch()

    def flags(self):
        return "-target", "aarch64-macos", "-shared", "-undefined", "dynamic_lookup"

    def python(self):
        sys.exit("nothing here can run code for macOS")


class Windows(Platform):
    conda, wheels, extension = "win-64", "x86_64-pc-windows-msvc", "_native.pyd"

    def __init__(self, folder, version):
        super().__init__(folder, version)
        self.packages, self.headers = folder / "Lib" / "site-packages", folder / "include"

    def flags(self):
        library = self.folder / "libs" / f"python{self.version.replace('.', '')}.lib"
        return *BUILD["WINDOWS_FLAGS"], library

    def python(self):
        # Microsoft's own C library comes with this Python, and decides the last bits of `math`.
        os.environ.update(
            WINEPREFIX=str(self.folder / "wine"),
            WINEDEBUG="-all",
            WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
            WINEPATH=f"Z:{self.folder / 'Library/bin'}",
        )
        if not (self.folder / "wine").exists():
            run("wine", "winecfg", "-v", "win10")
        # It crashes under Wine 8, and `platform` does without it.
        (self.folder / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
        return ["wine", self.folder / "python.exe"]


def main():
    platforms = {kind.__name__.lower(): kind for kind in (Aarch64, MacOS, Windows)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default="3.13", metavar="VERSION")
    parser.add_argument("platform", choices=platforms)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the emulated Python")
    options = parser.parse_args()
    platform = platforms[options.platform](options.folder.resolve(), options.python)
    platform.fetch()
    platform.install()
    if options.arguments:
        # With -P, the checkout's own pijit is not imported in place of the one just built.
        run(*platform.python(), "-P", *options.arguments)


if __name__ == "__main__":
    main()
