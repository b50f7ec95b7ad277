"""Turns LLVM text into an executable, by way of the disk cache."""

from __future__ import annotations

import functools
import platform
import sys
from collections.abc import Callable
from typing import Any

import llvmlite

from pijit import abi
from pijit.runtime import _native, cache, linker
from pijit.runtime.locking import compile_lock


def load(
    llvm: str,
    objects: tuple[Any, ...],
    on_build: Callable[[], object] | None = None,
    on_disk_hit: Callable[[], object] | None = None,
) -> _native.Executable:
    """The code is freed when the executable dies."""
    key = cache.key(_toolchain(), llvm)
    image, report = cache.read(key), on_disk_hit
    if image is None:
        with compile_lock():
            image, report = _emit(_optimise(llvm)), on_build
        cache.write(key, image)
    code = linker.link(image, (abi.ENTRY, abi.INPUT_COUNT))
    if report:
        report()
    entry, input_count = code.addresses
    return _native.Executable(entry, input_count, objects, code)


def optimised(llvm: str) -> str:
    with compile_lock():
        return str(_optimise(llvm))


def assembly(llvm: str) -> str:
    with compile_lock():
        return str(_machine().emit_assembly(_optimise(llvm)))


def _binding() -> Any:
    """LLVM itself takes a long time to load, and a disk hit does not need it."""
    from llvmlite import binding

    return binding


@functools.cache
def _toolchain() -> str:
    """All that decides the machine code, beside the LLVM text."""
    with open(__file__, "rb") as source:
        settings = cache.key(source.read().decode())
    return repr((settings, llvmlite.__version__, sys.platform, platform.machine(), _processor()))


def _processor() -> list[str]:
    names = ("model name", "flags", "Features", "CPU implementer", "CPU part")
    found = []
    try:
        with open("/proc/cpuinfo") as lines:
            while (line := lines.readline()).strip():
                found += [line] * line.startswith(names)
    except OSError:
        pass
    return found or [_binding().get_host_cpu_name(), _binding().get_host_cpu_features().flatten()]


@functools.cache
def _machine() -> Any:
    binding = _binding()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # A hardware gather is slower than scalar loads on many x86 processors.
    tuning = ",+prefer-no-gather" if binding.get_process_triple().startswith("x86") else ""
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten() + tuning,
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def _emit(module: Any) -> bytes:
    """On these processors a jump that crosses a 32-byte line can halve a loop's speed. The option
    that pads them is global, so it is put back for LLVM's other users."""
    binding = _binding()
    if binding.get_host_cpu_name() not in ("skylake", "skylake-avx512", "cascadelake"):
        return bytes(_machine().emit_object(module))
    binding.set_option("pijit", "-x86-branches-within-32B-boundaries=true")
    try:
        return bytes(_machine().emit_object(module))
    finally:
        binding.set_option("pijit", "-x86-branches-within-32B-boundaries=false")


def _optimise(llvm: str) -> Any:
    binding, machine = _binding(), _machine()
    # A context of its own frees the module's constants and metadata with it.
    header = f'target datalayout = "{machine.target_data}"\n'
    module = binding.parse_assembly(
        llvm.replace('target datalayout = ""\n', header, 1), binding.create_context()
    )
    module.triple = machine.triple
    module.verify()
    # Kernels arrive vectorised and the graph's own passes have run, so LLVM's first level gives
    # code as fast as its second, in much less time. Even its late loop passes are seldom needed.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.loop_interleaving = True

    def run(passes: Callable[[Any], Any], target: Any) -> None:
        # A run leaves its builder with callbacks into a stack frame that is gone: none is reused.
        builder = binding.create_pass_builder(machine, options)
        manager = passes(builder)
        manager.run(target, builder)
        # llvmlite's own `close` misses this method, and leaks the passes.
        binding.NewPassManager._dispose(manager)
        manager.detach()

    if llvm.startswith(abi.LOOP_PASSES):
        run(binding.PassBuilder.getModulePassManager, module)
        return module
    inliner = binding.create_new_module_pass_manager()
    inliner.add_always_inliner_pass()
    run(lambda _: inliner, module)
    for function in module.functions:
        if not function.is_declaration:
            run(binding.PassBuilder.getFunctionPassManager, function)
    return module
