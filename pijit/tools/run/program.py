"""Runs a script or a module in this process, as the `python` command would."""

from __future__ import annotations

import argparse
import builtins
import functools
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import sysconfig
from dataclasses import dataclass, field
from types import FunctionType, ModuleType, TracebackType
from typing import Any

from pijit import settings
from pijit.errors import Error

OWN_FOLDER = os.path.dirname(settings.__file__) + os.sep
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


@dataclass
class Program:
    name: str
    arguments: list[str]
    is_module: bool
    main: ModuleType = field(default_factory=lambda: ModuleType("__main__"))

    @classmethod
    def of(cls, options: argparse.Namespace) -> Program:
        words = options.words[1:] if options.words[:1] == ["--"] else options.words
        if not words:
            raise Error("name a script, or a module after -m")
        if not options.is_module and not os.path.isdir(words[0]):
            try:
                open(words[0], "rb").close()
            except OSError as error:
                raise Error(f"cannot open {words[0]}: {error.strerror}") from None
        return cls(words[0], words[1:], options.is_module)

    @functools.cached_property
    def _standard_library(self) -> str:
        return sysconfig.get_path("stdlib") + os.sep

    def is_users(self, scope: dict[str, Any], file: str) -> bool:
        """Whether code is the program's own: its main package, or anything not installed."""
        if file.startswith(OWN_FOLDER):
            return False
        package = str(scope.get("__name__")).partition(".")[0]
        if package == "__main__" or (self.is_module and package == self.name.partition(".")[0]):
            return not file.startswith("<")
        is_installed = any(folder in file for folder in _INSTALLED)
        return not (is_installed or file.startswith(("<", self._standard_library)))

    def run(self) -> None:
        """An exception is passed on, so that Python ends as usual, but shows no frame of ours."""
        vars(self.main).update(__builtins__=builtins)
        # The old module must outlive the call that its code is making.
        self._launcher, sys.modules["__main__"] = sys.modules["__main__"], self.main
        # Only some versions give a main module these, and then the launcher has them too.
        given: dict[str, Any] = {"__annotations__": {}, "__cached__": None}
        vars(self.main).update({name: given[name] for name in given.keys() & vars(self._launcher)})
        sys.argv[:] = ["-m" if self.is_module else self.name, *self.arguments]
        try:
            self._run()
        except SystemExit:
            raise
        except BaseException:
            sys.excepthook = functools.partial(_report, sys.excepthook)
            raise

    def _run(self) -> None:
        path = os.path.join(os.getcwd(), self.name)
        # This is what `python` itself calls, and so what its tracebacks show.
        run_module = vars(runpy)["_run_module_as_main"]
        if self.is_module:
            _search_first(os.getcwd())
            _call_first(run_module, self.name)
        elif pkgutil.get_importer(path) is not None:
            _search_first(path, always=True)
            _call_first(run_module, "__main__", False)
        else:
            _search_first(os.path.dirname(os.path.realpath(path)))
            loader: Any
            if path.endswith(".pyc"):
                loader = importlib.machinery.SourcelessFileLoader("__main__", path)
                code = loader.get_code("__main__")
            else:
                loader = importlib.machinery.SourceFileLoader("__main__", path)
                code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
            vars(self.main).update(__file__=path, __loader__=loader)
            _call_first(FunctionType(code, vars(self.main)))


def _call_first(function: Any, *args: Any) -> None:
    """The program finds no frame of ours beneath its own, and has the whole recursion limit."""
    if loaded := sys.modules.get("pijit.tools.run.hook"):
        loaded.hook.call_first(functools.partial(function, *args))
    else:
        function(*args)


def _search_first(folder: str, always: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)
    else:
        return
    # `python` would not have imported our modules yet, so a `signal.py` of the user's comes first.
    for name in sys.stdlib_module_names & sys.modules.keys():
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec and spec.has_location and os.path.isfile(os.path.join(folder, f"{name}.py")):
            del sys.modules[name]


def _report(hook: Any, kind: type, error: BaseException, traceback: TracebackType | None) -> None:
    entry = traceback
    while entry is not None:
        if entry.tb_frame.f_code in (Program._run.__code__, _call_first.__code__):
            traceback = entry.tb_next
        entry = entry.tb_next
    sys.excepthook = hook
    hook(kind, error.with_traceback(traceback), traceback)
