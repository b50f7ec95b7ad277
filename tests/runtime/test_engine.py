"""Building, linking and caching machine code."""

import gc
import importlib
import os
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pijit
from pijit.abi import LOOP_PASSES
from pijit.codegen import generate
from pijit.errors import CompilerError
from pijit.ir.parser import parse_graph
from pijit.runtime import cache, engine, inner_loops, linker
from pijit.target import Target
from pijit.tools import cli


def adder(number):
    return generate(parse_graph(f"b0(%x: int64):\n%y = add %x, {number}\nreturn %y"), Target.host())


def load(number):
    """How the code was got."""
    program, hits = adder(number), []
    executable = engine.build(program.llvm, program.objects, lambda: hits.append(True)).load()
    assert executable(1) == number + 1
    return "hit" if hits else "built"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_code_is_built_once(folder):
    assert cache.summary() == cache.Summary(0, 0)
    assert [load(1), load(1), load(2)] == ["built", "hit", "built"]
    assert cache.summary().entries == 2
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    (folder / "notes.txt").write_text("mine")
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_costs_a_compile(folder, damage):
    load(1)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [load(1), load(1)] == ["built", "hit"]


def test_an_entry_under_another_name_is_refused(folder):
    load(1), load(2)
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert sorted([load(1), load(2)]) == ["built", "hit"]


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    load(1)
    folder.chmod(0o777)
    assert [load(1), load(1), cache.obstacle()] == ["built", "hit", None]
    assert cache.own_directory().parent == folder
    cache.own_directory().chmod(0o777)
    assert load(1) == "built" and "other users can write" in cache.obstacle()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to be two users")
def test_what_root_has_warmed_serves_other_users(monkeypatch):
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        monkeypatch.setenv("PIJIT_CACHE_DIR", shared)
        cache.write(key := cache.key("warm"), b"code")
        os.seteuid(54321)
        try:
            assert cache.read(key) == b"code"
        finally:
            os.seteuid(0)


def test_a_folder_that_cannot_be_made_costs_a_compile(folder, capsys):
    folder.write_text("a file")
    assert [load(1), load(1)] == ["built", "built"]
    assert cli.main(["cache"]) == 0 and f"{folder} is not a folder" in capsys.readouterr().out


def test_code_for_other_instruction_sets_is_not_loaded(monkeypatch):
    load(1)
    features = np._core._multiarray_umath.__cpu_features__
    monkeypatch.setitem(features, "AVX2", not features["AVX2"])
    monkeypatch.setattr(engine, "_toolchain", engine._toolchain.__wrapped__)
    assert [load(1), load(1)] == ["built", "hit"]


def test_a_home_that_cannot_be_found_costs_a_compile(monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_DIR", "~nobody-of-that-name/cache")
    assert [load(1), load(1), cache.summary().entries] == ["built", "built", 0]


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 5000)
    for number in range(10):
        cache.write(key := cache.key(str(number)), bytes(1000))
        os.utime(folder / f"{key}.pijit", (number, number))
        assert cache.read(cache.key("0"))
    assert cache.summary().size <= 5000
    assert cache.read(cache.key("9")) and not cache.read(cache.key("1"))


def test_a_hit_in_a_new_process_does_not_load_llvm():
    load(1)
    script = (
        "import sys; from pijit.runtime import engine;"
        "print(engine.build(sys.stdin.read(), ()).load()(1), 'llvmlite.binding' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=adder(1).llvm, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "False"]


def test_symbols_are_found_in_numpy_and_the_c_library():
    text = "b0(%g: object):\n%x = draw %g {name='random'}\n%y = libm %x {name='exp'}\nreturn %y"
    program = generate(parse_graph(text), Target.host())
    found = engine.build(program.llvm, program.objects).load()(np.random.default_rng(0))
    assert found == pytest.approx(np.exp(np.random.default_rng(0).random()))


def test_a_missing_symbol_is_an_error():
    with pytest.raises(CompilerError, match="pijit_absent"):
        engine.build(adder(1).llvm.replace("pijit_box", "pijit_absent"), ()).load()


def test_code_and_constants_die_with_the_executable(monkeypatch):
    class Holder:
        pass

    made, link = [], linker.link

    def watched(*arguments):
        made.append(weakref.ref(code := link(*arguments)))
        return code

    monkeypatch.setattr(linker, "link", watched)
    holder = Holder()
    holder.executable = engine.build(adder(1).llvm, (holder,)).load()
    made.append(weakref.ref(holder))
    del holder
    gc.collect()
    assert [reference() for reference in made] == [None, None]


def test_threads_compile_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert "built" in list(pool.map(load, [1, 2, 3, 4] * 2))
    assert cache.summary().entries == 4


def test_a_routine_with_other_core_dimensions_is_not_called(monkeypatch):
    monkeypatch.setitem(inner_loops._SIGNATURES, "inv", "(m,n)->(n,m)")
    with pytest.raises(CompilerError, match="ufunc inv"):
        pijit.jit(lambda a: np.linalg.inv(a) + 1)(np.eye(20))


def test_every_ufunc_of_numpy_has_its_inner_loops():
    modules = np, np.linalg._umath_linalg, importlib.import_module("numpy.fft._pocketfft_umath")
    inner_loops.check_ufuncs([value for module in modules for value in vars(module).values()])


def test_an_executable_counts_its_inputs():
    with pytest.raises(TypeError):
        engine.build(adder(1).llvm, ()).load()()


def test_code_can_be_shown():
    llvm = adder(41).llvm
    assert "41" in engine.optimised(llvm) and "pijit_entry" in engine.assembly(llvm)


def test_a_failed_build_leaves_llvm_nothing_to_free_twice():
    """The error is left in a cycle, as a notebook or a test runner leaves it."""
    script = """if True:
        import gc
        from pijit.runtime import engine
        def fail():
            try:
                engine.build("define void @f() {\\n %x = add i32 %x, 1\\n ret void }", ()).load()
            except RuntimeError as error:
                kept = error
                print("refused")
        for _ in range(5):
            fail(), gc.collect()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["refused"] * 5)


def test_a_kernel_s_tail_of_one_lane_survives_the_late_passes():
    """A fault here aborts the process."""
    llvm = """target datalayout = ""
        define void @f(<8 x i1> %mask, <8 x double> %terms, ptr %place) {
          %old = load <1 x double>, ptr %place
          %wide = shufflevector <1 x double> %old, <1 x double> zeroinitializer,
              <8 x i32> <i32 0, i32 1, i32 1, i32 1, i32 1, i32 1, i32 1, i32 1>
          %kept = select <8 x i1> %mask, <8 x double> zeroinitializer, <8 x double> %terms
          %sums = fadd <8 x double> %wide, %kept
          %new = shufflevector <8 x double> %sums, <8 x double> zeroinitializer, <1 x i32> <i32 0>
          store <1 x double> %new, ptr %place
          ret void
        }"""
    script = "import sys, pijit.runtime.engine as e; print(e.optimised(sys.stdin.read()))"
    done = subprocess.run(
        [sys.executable, "-c", script], input=LOOP_PASSES + llvm, capture_output=True, text=True
    )
    assert done.returncode == 0 and "fadd" in done.stdout, done.stderr
