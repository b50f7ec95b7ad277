"""Runs a real generator in *stretches*, each from some point to its next `yield` or its return.

Native code and continuations are ordinary calls, which cannot be suspended. So a stretch returns
the state of the frame instead. The generator *lands*: it takes that state into its own frame, and
jumps to the user's `yield`.

    def walk(x):               stretch:    x = step(x);  return 11, x, x
        while True:            generator:  index, x, value = stretch(x)
            x = step(x)                    if index == 11: go to instruction 11, with the value
            yield x   # 11

It is sound because the generator is suspended just as the user's would be, so `send`, `throw`,
`close` and `gi_frame` need nothing of pijit. A stretch has the user's handlers, so the generator
has none while it waits for one.

The state is the index of the `yield`, every local in the order of its slot with `NULL` for one that
is unbound, and the values on the stack. After a return it is None and the result.
"""

from __future__ import annotations

from dataclasses import replace

from pijit.bytecode import versions
from pijit.bytecode.decode import Decoded, Handler, Step
from pijit.bytecode.definite_assignment import Slot, stacks_at_yields
from pijit.bytecode.instructions import NULL, Opcode
from pijit.bytecode.versions import Real
from pijit.deopt.stubs import JUMP, POP, QUIET_JUMP, Stub
from pijit.runtime import _native


def _without_generator(error: BaseException) -> BaseException:
    """The stretch's own frame stands for the generator's in a traceback."""
    own = error.__traceback__
    return error.with_traceback(own.tb_next or own if own else None)


def return_at_yields(decoded: Decoded, steps: list[Step]) -> None:
    """Turn a generator's steps into those of a stretch."""
    doubtful = [(slot, Slot.UNKNOWN) for slot in range(len(decoded.slots))]
    for index, stack in stacks_at_yields(decoded).items():
        stub = Stub(steps, replace(steps[index], handler=None))
        stub.add(versions.constant(index))
        count = stub.gather(doubtful, stack, above=1)
        stub.add(Real("BUILD_TUPLE", count + 1), *stub.drop_stack(stack), Real("RETURN_VALUE"))
        steps[index] = replace(steps[index], real=(JUMP,), jump=stub.start)
    with_none = versions.constant(None), Real("SWAP", 2), Real("BUILD_TUPLE", 2)
    for index, instruction in enumerate(decoded.instructions):
        if instruction.opcode is Opcode.RETURN:
            steps[index] = replace(steps[index], real=(*with_none, *steps[index].real))


def add_landing(decoded: Decoded, steps: list[Step]) -> int:
    """Gives the step that runs a stretch and lands. The stack must hold only its inbox."""
    first, stacks = Step((), decoded.steps[0].position), stacks_at_yields(decoded)
    stub = Stub(steps, first)
    stub.add(*versions.call_on_top(_without_generator), Real("RERAISE"))
    run = versions.constant(_native.run_stretch), Real("SWAP", 2), versions.SUBSCRIPT
    running = Stub(steps, replace(first, handler=Handler(stub.start, 0, False)))
    running.add(*run)
    tests = []
    for index in stacks:
        tests.append(len(steps))
        own_index = Real("COPY", 1), versions.constant(0), versions.SUBSCRIPT
        is_here = versions.constant((index,)), Real("CONTAINS_OP", 0)
        stub.add(*own_index, *is_here, Real(versions.branch(True)))
    stub.add(Real("UNPACK_SEQUENCE", 2), POP, Real("RETURN_VALUE"))
    for test, (index, stack) in zip(tests, stacks.items(), strict=True):
        steps[test] = replace(steps[test], jump=len(steps))
        _land(decoded, Stub(steps, replace(steps[index], handler=None)), index, stack)
    return running.start


def _land(decoded: Decoded, stub: Stub, index: int, stack: tuple[Slot, ...]) -> None:
    cells = {*decoded.code.co_cellvars, *decoded.free}
    below, count = 0, stack.count(Slot.VALUE)
    stub.add(Real("UNPACK_SEQUENCE", 1 + len(decoded.slots) + count), POP)
    for slot, name in enumerate(decoded.slots):
        store = Real("COPY", 1), Real("STORE_FAST", slot)
        stub.skip_if(False, *store, versions.constant(NULL), Real("IS_OP", 0))
        # CPython assumes that a cell is there, even one that is never read again.
        stub.add(Real("DELETE_FAST", slot), *([Real("MAKE_CELL", slot)] if name in cells else []))
    # Unpacking has left the values upside down.
    for low in range(count // 2):
        swaps = (count - low, low + 1, count - low) if low else (count,)
        stub.add(*(Real("SWAP", depth) for depth in swaps))
    for presence in stack:
        if presence is Slot.VALUE:
            below += 1
        else:
            sinking = (Real("SWAP", depth) for depth in range(count - below + 1, 1, -1))
            stub.add(versions.PUSH_NULL, *sinking)
    stub.add(QUIET_JUMP, jump=index)
