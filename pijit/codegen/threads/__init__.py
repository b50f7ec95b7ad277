"""Threads for written loops whose iterations are independent.

The loop is emitted as usual, and a second time as a function that runs any range of its iterations
(`worker.py`). On the way into the loop, its iterations are offered to the thread pool
(`offers.py`), which runs the first so many, and the usual loop goes on from there.

    offer(%i, %sum):  %done = pijit_share_loop(worker, count, [%sum])
                      jump header(%i + %done, the new %sum)
    header(%i, %sum): poll, and then jump offer(%i, %sum) if it paused
                      ...

So the worker needs no exits. Where one would be taken it just fails, what it and later iterations
have written is put back (`runtime/c/loops.c`), and the usual loop meets the failure in its turn.
For the same reason a clock may decide how iterations are shared: no result depends on it.

`estimates.py` finds the loops that are long enough, and `plans.py` chooses among them, with
`independence.py` for their arrays. `unlocked.py` is for loops that stay in one thread, but need
not hold the GIL.
"""
