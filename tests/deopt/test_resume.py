"""Stops a plain interpreter of the neutral instructions at every step, and lets CPython finish."""

import contextlib
import functools
import gc
import importlib
import inspect
import itertools
import operator
import sys
import traceback
import types
import weakref

import pytest

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.deopt.resume import NULL, Frame, resume, running_generator
from pijit.errors import CompilerError
from pijit.runtime import _native


def enter(function, arguments):
    decoded = decode(function.__code__)
    names = dict(zip(decoded.parameters, arguments, strict=True))
    names.update(zip(decoded.free, function.__closure__ or (), strict=True))
    return Frame(function.__code__, function.__globals__, 0, names, [])


def set_part(function, part, value):
    if part != "closure":
        if part in ("defaults", "kwdefaults"):
            setattr(function, f"__{part}__", value)
        return function
    return types.FunctionType(function.__code__, function.__globals__, closure=value)


class Interpreter:
    """What instructions.py says that each instruction does, with this file's functions inlined."""

    def __init__(self, function, arguments):
        self.frames = [enter(function, arguments)]

    def run(self, steps):
        """The result, and whether the steps were enough to get it without stopping early."""
        for _ in range(steps):
            frame = self.frames[-1]
            instruction = decode(frame.code).instructions[frame.index]
            if instruction.opcode is Opcode.RETURN and len(self.frames) == 1:
                break
            try:
                if not self.step(frame, instruction):
                    break
            except Exception as error:
                return self.finish(error.with_traceback(None)), True
        else:
            return self.finish(None), False
        return self.finish(None), True

    def finish(self, error):
        innermost = self.frames[-1]
        if error is None:
            live = flow(decode(innermost.code)).live(innermost.index)
            innermost.locals = {k: v for k, v in innermost.locals.items() if k in live}
        return outcome(lambda: _native.trampoline(resume, self.frames, error, None))

    def step(self, frame, instruction):
        stack, names, arg = frame.stack, frame.locals, instruction.arg
        push, pop, following = stack.append, stack.pop, frame.index + 1

        def take(count):
            return [pop() for _ in range(count)][::-1]

        match instruction.opcode:
            case Opcode.NOP:
                pass
            case Opcode.POP:
                pop()
            case Opcode.COPY:
                push(stack[-arg])
            case Opcode.SWAP:
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case Opcode.PUSH_NULL:
                push(NULL)
            case Opcode.LOAD_CONST:
                push(arg)
            case Opcode.LOAD_LOCAL if arg in names:
                push(names[arg])
            case Opcode.STORE_LOCAL:
                names[arg] = pop()
                if names[arg] is NULL:
                    del names[arg]
            case Opcode.DELETE_LOCAL:
                del names[arg]
            case Opcode.TAKE_LOCAL:
                push(names.pop(arg, NULL))
            case Opcode.MAKE_CELL:
                names[arg] = types.CellType(names[arg]) if arg in names else types.CellType()
            case Opcode.LOAD_CELL:
                push(names[arg].cell_contents)
            case Opcode.STORE_CELL:
                names[arg].cell_contents = pop()
            case Opcode.LOAD_GLOBAL if arg != "super" or sys.version_info >= (3, 12):
                push(eval(arg, frame.globals))
            case Opcode.LOAD_ATTRIBUTE | Opcode.LOAD_SPECIAL:
                push(getattr(pop(), arg))
            case Opcode.STORE_ATTRIBUTE:
                setattr(pop(), arg, pop())
            case Opcode.LOAD_SUPER:
                make, cls, instance = take(3)
                push(getattr(make(cls, instance), arg))
            case Opcode.IMPORT:
                take(2)
                push(importlib.import_module(arg))
            case Opcode.IMPORT_FROM:
                push(getattr(stack[-1], arg))
            case Opcode.APPLY:
                push(arg[0](*take(arg[1])))
            case Opcode.STORE_ITEM:
                value, owner, key = take(3)
                owner[key] = value
            case Opcode.DELETE_ITEM:
                operator.delitem(*take(2))
            case Opcode.BUILD_TUPLE:
                push(tuple(take(arg)))
            case Opcode.BUILD_LIST:
                push(take(arg))
            case Opcode.BUILD_SET:
                push(set(take(arg)))
            case Opcode.BUILD_DICT:
                items = take(2 * arg)
                push(dict(zip(items[::2], items[1::2], strict=True)))
            case Opcode.BUILD_KEYED_DICT:
                push(dict(zip(pop(), take(arg), strict=True)))
            case Opcode.BUILD_STRING:
                push("".join(take(arg)))
            case Opcode.ADD_TO:
                values = take(2 if arg[0] == "__setitem__" else 1)
                getattr(stack[-arg[1]], arg[0].replace("merge", "update"))(*values)
            case Opcode.LIST_TO_TUPLE:
                push(tuple(pop()))
            case Opcode.UNPACK:
                stack += reversed(list(pop()))
            case Opcode.UNPACK_STAR:
                items = list(pop())
                end = len(items) - arg[1]
                stack += reversed([*items[: arg[0]], items[arg[0] : end], *items[end:]])
            case Opcode.CALL if not any(slot is locals for slot in stack):
                callee, *values = [each for each in take(arg[0] + 2) if each is not NULL]
                if not arg[1] and is_inlined(callee, values):
                    self.frames.append(enter(callee, values))
                    return True
                split = len(values) - len(arg[1])
                push(callee(*values[:split], **dict(zip(arg[1], values[split:], strict=True))))
            case Opcode.CALL_STAR:
                named = pop() if arg else NULL
                callee, values = [each for each in take(3) if each is not NULL]
                push(callee(*values, **({} if named is NULL else named)))
            case Opcode.MAKE_FUNCTION:
                code = pop()
                cells = tuple(types.CellType() for _ in code.co_freevars)
                function = types.FunctionType(code, frame.globals, closure=cells)
                for part in reversed(arg):
                    function = set_part(function, part, pop())
                push(function)
            case Opcode.SET_FUNCTION_PART:
                push(set_part(pop(), arg, pop()))
            case Opcode.RETURN:
                self.frames.pop()
                self.frames[-1].stack.append(pop())
                self.frames[-1].index += 1
            case Opcode.JUMP:
                following = instruction.target
            case Opcode.BRANCH:
                following = instruction.target if bool(pop()) == arg else following
            case Opcode.GET_ITER:
                push(iter(pop()))
            case Opcode.FOR_ITER:
                push(next(stack[-arg[0]], NULL))
                if stack[-1] is NULL:
                    take(arg[1] + 1)
                    following = instruction.target
            case Opcode.ENTER_WITH:
                manager = pop()
                stack += [manager.__exit__, manager.__enter__()]
            case Opcode.GET_LENGTH:
                push(len(stack[-1]))
            case Opcode.MATCH_SEQUENCE:
                push(isinstance(stack[-1], list | tuple))
            case Opcode.MATCH_MAPPING:
                push(isinstance(stack[-1], dict))
            case _:
                return False
        frame.index = following
        return True


def is_inlined(callee, values):
    return (
        isinstance(callee, types.FunctionType)
        and callee.__globals__ is globals()
        and not callee.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_VARARGS)
        and len(decode(callee.__code__).parameters) == len(values)
    )


def outcome(run):
    """A result, or an exception with the place of each frame from the program's on."""
    try:
        return run()
    except Exception as error:
        names = [program.__name__ for program in PROGRAMS]
        frames = traceback.extract_tb(error.__traceback__)
        places = itertools.dropwhile(lambda place: place.name not in names, frames)
        return type(error), str(error), [(p.filename, p.name, p.lineno, p.colno) for p in places]


def loops(n):
    total = 0
    for i in range(n):
        j = 0
        while j < i:
            j += 1
            if j == 2:
                continue
            if i * j > 8 or j is None:
                break
            total += i * j
        else:
            total -= 1
    return total


def expressions(n):
    a, *rest, b = [n, -n, +n, ~n, not n]
    table = {"a": a, "b": b, **{n: rest[1:], 2: rest[::2]}}
    rest[0:1] = [n // 2, n**2]
    del table["b"], rest[-1], b
    text = f"{n!r:>{n}} {a!s} {n:03d} {n}"
    tests = (n in rest, n not in table, 0 < n < 9, n and a, n or a, a is not None)
    return table, text, tests, (*rest, n), {n, *rest}, 1 if n > 2 else 2


def scaled(x, factor=2, *more, offset=0, **named):
    return x * factor + offset + len(more) + len(named)


def calls(n):
    import math
    from math import floor

    items = []
    items.append(scaled(n, offset=1, extra=floor(math.pi)))
    items.append(scaled(*items, 3, **{"offset": n}) + scaled(*items))
    return sorted(items, key=lambda value, sign=-1: sign * value)


def comprehensions(n):
    i = "kept"
    rows = "-".join([str([i * j for j in range(i) if j != 1]) for i in range(n)])
    late = [f() for f in [lambda: k for k in range(2)]]  # noqa: B023
    every = all(j < n for j in range(2))
    return i, rows, late, every, {k: n for k in "ab"}, sum(j + n for j in range(3))


def closures(n):
    count = 0

    def bump(by):
        nonlocal count
        count += by + n

    for i in range(3):
        bump(i)
    return count


def divide(n, log):
    try:
        return 12 // n
    finally:
        log.append(n)


def handlers(n):
    log = []
    for i in range(-1, n):
        try:
            log.append(divide(i, log))
        except ZeroDivisionError as error:
            for _ in range(2):
                log.append((repr(error), repr(sys.exception())))
            continue
        else:
            log.append("fine")
        finally:
            log.append("always")
    return log


@contextlib.contextmanager
def noted(log):
    log.append("in")
    try:
        yield log
    except KeyError:
        log.append("caught")
    log.append("out")


def managers(n):
    log = []
    with noted(log) as same, contextlib.nullcontext():
        for i in range(n):
            same.append({0: 1, 1: 2}[i])
    return log


def matches(n):
    found = []
    for subject in ([1, n], {"k": n}, 2.5, "text"):
        match subject:
            case [1, x]:
                found.append(x)
            case {"k": x} if x > 0:
                found.append(-x)
            case float(real=x):
                found.append(x)
            case _:
                found.append(None)
    return found


def nested_failure(n):
    for i in range(n):
        n += divide(2 - i, []) + 1
    return n


def unbound(n):
    for i in range(n):
        if i > n:
            late = i
        n += 1
    return late


def asserts(n):
    for i in range(n):
        if i == 2:
            raise ValueError(i) from None


def own_frame(n):
    shared = n + 1
    for i in range(2):
        n += (lambda: shared)() + i
    return sorted((name, repr(value)) for name, value in locals().items())


class Base:
    def size(self, n):
        return n + 1


class Derived(Base):
    def size(self, n):
        self.seen = n
        for _ in range(2):
            n = super().size(n)
        return n


def methods(n):
    return Derived.size(Derived(), n)


def only_cells(n):
    def inner():
        return n + 1

    return inner()


PROGRAMS = [
    *(loops, expressions, calls, comprehensions, closures, handlers, managers, matches),
    *(nested_failure, unbound, asserts, own_frame, methods, only_cells),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_resuming_after_any_step_gives_what_cpython_gives(program):
    expected = outcome(lambda: program(4))
    for steps in itertools.count():
        result, is_over = Interpreter(program, (4,)).run(steps)
        assert result == expected, steps
        if is_over:
            break
    assert steps > 3


class Bouncer:
    """Stands for native code: takes each frame that is handed back, and resumes it at once."""

    def __init__(self):
        self.visits = []

    def reenter(self, code, globals, index, names, nulls):
        def entry(*values):
            self.visits.append((index, sum(1 for _ in traceback.walk_stack(sys._getframe()))))
            rest = iter(values[len(names) :])
            stack = [NULL if is_null else next(rest) for is_null in nulls]
            bound = {n: v for n, v in zip(names, values, strict=False) if v is not NULL}
            frame = Frame(code, globals, index, bound, stack)
            return resume([frame], None, self.reenter)

        return entry

    def run(self, function, arguments, reenter_at=None):
        frame = enter(function, arguments)
        frame.reenter_at = reenter_at
        return _native.trampoline(resume, [frame], None, self.reenter)


@pytest.mark.parametrize("program", PROGRAMS)
def test_leaving_before_any_instruction_and_coming_back(program):
    bouncer, expected = Bouncer(), outcome(functools.partial(program, 4))
    count = len(decode(program.__code__).instructions)
    for index in range(count):
        assert outcome(functools.partial(bouncer.run, program, (4,), index)) == expected, index
    assert len({index for index, _ in bouncer.visits}) > count // 8


@pytest.mark.parametrize(("program", "turns"), [(closures, 3), (handlers, 5), (managers, 2)])
def test_every_turn_of_a_loop_is_handed_back_and_the_stack_does_not_grow(program, turns):
    bouncer = Bouncer()
    assert bouncer.run(program, (4,)) == program(4)
    assert len(bouncer.visits) == turns
    assert len(set(bouncer.visits)) == 1


def test_a_loop_with_a_local_that_may_be_unbound_is_handed_back():
    bouncer = Bouncer()
    with pytest.raises(UnboundLocalError):
        bouncer.run(unbound, (4,))
    assert bouncer.visits


def test_long_code_with_many_locals_needs_wide_arguments():
    body = "".join(f"        v{i} = v{i - 1} + {i + 300}\n" for i in range(1, 300))
    source = f"def f(v0):\n    for _ in range(3):\n{body}        v0 = v299\n    return v0"
    exec(source, scope := {})
    bouncer = Bouncer()
    assert bouncer.run(scope["f"], (1,)) == scope["f"](1)
    assert len(bouncer.visits) == 3


def test_an_outer_frame_can_discard_the_result():
    def outer(function):
        return function()

    instructions = decode(outer.__code__).instructions
    index = next(i for i, each in enumerate(instructions) if each.opcode is Opcode.CALL)
    frames = [Frame(outer.__code__, {}, index, {}, ["kept"], discards=True), enter(loops, (3,))]
    assert _native.trampoline(resume, frames, None, None) == "kept"


def test_a_thrown_error_keeps_its_context():
    error = KeyError()
    context = error.__context__ = OSError()
    try:
        raise ValueError
    except ValueError:
        with pytest.raises(KeyError):
            _native.trampoline(resume, [enter(loops, (3,))], error, None)
    assert error.__context__ is context


def test_a_stack_of_the_wrong_depth_is_refused():
    frame = enter(loops, (3,))
    frame.stack.append(1)
    with pytest.raises(CompilerError, match="does not fit"):
        resume([frame], None, None)


def squares(n):
    for i in range(n):
        if (yield i * i):
            yield from (n, (lambda: n)())


def first_of(items):
    for item in items:
        return item


LOOP = [each.opcode for each in decode(first_of.__code__).instructions].index(Opcode.FOR_ITER)
EMPTY = [NULL] * (decode(first_of.__code__).instructions[LOOP].arg[0] - 1)


def test_a_generator_goes_on_from_any_step_before_its_first_yield():
    for steps in itertools.count():
        interpreter = Interpreter(squares, (3,))
        frame, instructions = interpreter.frames[0], decode(squares.__code__).instructions
        if not all(interpreter.step(frame, instructions[frame.index]) for _ in range(steps)):
            break
        generator = running_generator(squares.__code__, globals())
        consumer = Frame(first_of.__code__, globals(), LOOP, {}, [generator, *EMPTY], advances=0)
        assert generator.__name__ == "squares"
        assert _native.trampoline(resume, [consumer, frame], None, None) == 0
        assert [generator.send(True), *generator] == [3, 3, 1, 4]
    assert steps > 8


def test_assembled_code_is_kept_as_long_as_its_reenter():
    bouncer = Bouncer()
    first, second = (resume([enter(loops, (3,))], None, bouncer.reenter) for _ in range(2))
    assert first.callable is second.callable
    references = weakref.ref(bouncer), weakref.ref(first.callable)
    del bouncer, first, second
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="template strings are new in 3.14")
def test_an_instruction_that_capture_does_not_know_is_carried_over():
    exec("def f(n):\n    return t'{n!r:>4} and {n}'.values", scope := {})
    assert Interpreter(scope["f"], (4,)).run(100)[0] == (4, 4)
