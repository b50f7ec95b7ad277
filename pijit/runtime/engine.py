"""Turns LLVM text into an executable, by way of the disk cache."""

from __future__ import annotations

import contextlib
import functools
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import llvmlite

from pijit import abi, settings
from pijit.runtime import cache, processor
from pijit.runtime.inner_loops import check_ufuncs
from pijit.runtime.linker import MachineCode as MachineCode
from pijit.runtime.linker import Source
from pijit.runtime.llvm_lock import llvm_lock
from pijit.runtime.locking import compile_lock, optimiser_lock

# What LLVM takes to optimise a line of its text, and a build that is not worth two.
_SECONDS_PER_LINE, _SHORT_BUILD = 0.00007, 0.08
_ASKS_FOR_PASSES = re.compile(rf'^define [^@\n]*@"([^"]*)".*{abi.SCALAR_PASSES}', re.MULTILINE)


def build(
    llvm: str,
    objects: tuple[Any, ...],
    on_disk_hit: Callable[[], object] | None = None,
    may_be_baseline: bool = False,
) -> MachineCode:
    """Baseline code takes about a tenth of the time to build, and up to three times to run."""
    check_ufuncs(objects)
    key, seconds = cache.key(_toolchain(), llvm), _SECONDS_PER_LINE * llvm.count("\n")
    if (image := cache.read(key)) is not None:
        if on_disk_hit:
            on_disk_hit()
        return MachineCode(image, objects)
    with compile_lock():
        if not (may_be_baseline and seconds > _SHORT_BUILD):
            return MachineCode(_store_optimised(llvm, key), objects)
        source = Source(zlib.compress(llvm.encode(), level=1), key, seconds)
        with _parsed(llvm) as module:
            return MachineCode(bytes(_machine(level=0).emit_object(module)), objects, source)


def optimised_image(source: Source) -> bytes:
    """Another thread may compile meanwhile, and waits only for LLVM itself."""
    llvm = zlib.decompress(source.llvm).decode()
    with optimiser_lock():
        return cache.read(source.key) or _store_optimised(llvm, source.key)


def _store_optimised(llvm: str, key: str) -> bytes:
    with _optimised(llvm) as module:
        image = _emit(module)
    cache.write(key, image)
    return image


def optimised(llvm: str) -> str:
    with compile_lock(), _optimised(llvm) as module:
        return str(module)


def assembly(llvm: str) -> str:
    with compile_lock(), _optimised(llvm) as module, _code_generator() as machine:
        return str(machine.emit_assembly(module))


def _binding() -> Any:
    """LLVM itself takes a long time to load, and a disk hit does not need it."""
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        settings.warn_of_no_compiler(str(error))
        raise
    return binding


@functools.cache
def _toolchain() -> str:
    """All that decides the machine code, beside the LLVM text."""
    options = cache.key(Path(__file__).read_bytes().hex())
    return repr((options, llvmlite.__version__, processor.description()))


@functools.cache
def _machine(level: int = 2) -> Any:
    binding = _binding()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # A hardware gather is slower than scalar loads on many x86 processors.
    triple = binding.get_process_triple()
    tuning = ",+prefer-no-gather" if triple.startswith("x86") else ""
    # The linker reads only ELF. The calling convention is still the system's own.
    triple += "" if "linux" in triple else "-elf"
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten() + tuning,
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@contextlib.contextmanager
def _switched(options: Mapping[str, bool]) -> Iterator[None]:
    """LLVM's options are global, so its other users wait until these have been put back."""
    with llvm_lock():
        try:
            for option, is_on in options.items():
                _binding().set_option("pijit", f"-{option}={int(is_on)}")
            yield
        finally:
            for option, is_on in options.items():
                _binding().set_option("pijit", f"-{option}={int(not is_on)}")


def _emit(module: Any) -> bytes:
    with _code_generator() as machine:
        return bytes(machine.emit_object(module))


@contextlib.contextmanager
def _code_generator() -> Iterator[Any]:
    # A processor that runs out of order needs no second schedule, and only cold paths are alike.
    options = {"disable-post-ra": True, "enable-tail-merge": False}
    options["disable-partial-libcall-inlining"] = True  # a square root is an intrinsic already
    # A sign that is flipped by a store of one byte stalls the next load of the number.
    options["combiner-reduce-load-op-store-width"] = False
    if _binding().get_host_cpu_name() in ("skylake", "skylake-avx512", "cascadelake"):
        # On these processors a jump that crosses a 32-byte line can halve a loop's speed.
        options["x86-branches-within-32B-boundaries"] = True
    machine = _machine()
    with _switched(options):
        yield machine


@contextlib.contextmanager
def _optimised(llvm: str) -> Iterator[Any]:
    with _parsed(llvm) as module:
        _run_passes(module, llvm)
        yield module


@contextlib.contextmanager
def _parsed(llvm: str) -> Iterator[Any]:
    """A context of its own frees the module's constants and metadata with it. The module must go
    first, and the collector, which a traceback would leave them to, keeps no order."""
    with _binding().create_context() as context:
        machine = _machine()
        header = f'target datalayout = "{machine.target_data}"\n'
        text = llvm.replace('target datalayout = ""\n', header, 1)
        with _binding().parse_assembly(text, context) as module:
            module.triple = machine.triple
            module.verify()
            yield module


def _run_passes(module: Any, llvm: str) -> None:
    """Kernels arrive vectorised and the graph's own passes have run, so a clean-up is enough for
    most functions. Code generation asks for LLVM's first level where that gives faster code.

    The calls of LLVM are few, since in the background each ends in a wait for the GIL.
    """
    binding = _binding()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.loop_interleaving = True

    def run(passes: Callable[[Any], Any], target: Any) -> None:
        # A run leaves its builder with callbacks into a stack frame that is gone: none is reused.
        with binding.create_pass_builder(_machine(), options) as builder:
            manager = passes(builder)
            manager.run(target, builder)
            # llvmlite's own `close` misses this method, and leaks the passes.
            binding.NewPassManager._dispose(manager)
            manager.detach()

    if llvm.startswith(abi.LOOP_PASSES):
        # In LLVM 22.1.0 that pass can abort on a vector of one lane, such as a kernel's tail.
        with _switched({"disable-vector-combine": True}):
            run(binding.PassBuilder.getModulePassManager, module)
        return
    run(_clean_up, module)
    for name in _ASKS_FOR_PASSES.findall(llvm):
        with contextlib.suppress(NameError):  # it has been inlined everywhere
            run(binding.PassBuilder.getFunctionPassManager, module.get_function(name))


def _clean_up(builder: Any) -> Any:
    manager = _binding().create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_sroa_pass()
    manager.add_simplify_cfg_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    return manager
