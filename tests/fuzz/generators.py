"""Themes for generators: those with handlers and delegates, and those that call themselves."""

from .grammar import blocks, forms

_LOOPS = blocks("""
    for <counter>, <I> in zip(range(6), <flow>):
        <loop>

    for <I> in itertools.islice(<flow>, 7):
        <loop>
    else:
        <block>
""")

GENERATORS = {
    "coroutines": {
        "int": forms("next(stream, <int>) ¦ sum(itertools.islice(<flow>, 9)) ¦ len(LOG)"),
        "test": forms("any(u > 2 for u in itertools.islice(<flow>, 6))"),
        "result": forms("list(itertools.islice(<flow>, 9))"),
        "flow": forms("""
            stream ¦ stream ¦ guarded(<count>) ¦ relayed(<I> % 3) ¦ averager(<int>)
            (<int> for <I> in <flow>) ¦ (u + v for u, v in enumerate(<flow>)) ¦ opaque(<flow>)
        """),
        "statement": forms("""
            stream = <flow> ¦ stream.close() ¦ <I> = next(stream, 0) and stream.send(<int>)
            LOG.append(<int>) ¦ <I> = next(stream) ¦ stream = guarded(<count>)
            LOG.append(list(guarded(<I> % 5))) ¦ <I> = stream.throw(ValueError(<I>))
        """)
        + _LOOPS
        + blocks("""
            def produce(i, x):
                nonlocal j
                try:
                    for k in range(<count>):
                        i = (yield <int>) or <int>
                        j += <int>
                        x = <float>
                except <error>:
                    LOG.append(x)
                finally:
                    CLOSED.append(<I> * 2 + j)
                yield i
            stream = produce(<int>, <float>)

            def produce(j, y, k=1):
                while k < 4:
                    k += 1
                    with Scope(k):
                        j = max(<int>, (yield from inner(<int>, <float>)) or 0) % 50
                        if <test>:
                            yield <int>
            def inner(i, x):
                for _ in range(i % 3):
                    yield <int>
                    x += <float>
                    LOG.append(x)
                return <int>
            stream = <wrap>(produce(<int>, <float>))

            def produce(i, c, ys):
                for k in range(<count>):
                    c = c * 0.5 + <float>
                    ys.append(<int>)
                    if <test>:
                        unread = <int>
                        yield len(c) + unread
                    i += <int>
                yield from ys[:2]
            stream = <wrap>(produce(<int>, <A>, <L>))
        """),
        "wrap": forms("iter ¦ opaque"),
    },
    # Each loop over one of these takes long to capture, so no expression has one.
    "nesting": {
        "flow": forms("nested(<I> % 4, <int>) ¦ FORK ¦ Fork(<I> % 3)"),
        "statement": forms("LOG.append(<int>) ¦ <I> = next(iter(<flow>))")
        + _LOOPS
        + blocks("""
            def walk(n, i, x):
                if n <= 0 or <test>:
                    yield <int>
                    return
                for k in range(2):
                    for j in walk(n - 1, <int>, <float>):
                        x += <float>
                        yield <int>
            for <I> in walk(<int> % 4, <int>, <float>):
                <loop>

            def walk(n, ys, c):
                yield <int>
                if n > 0:
                    ys.append(<int>)
                    i = yield from walk(n - 1, <L>, <A>)
                    c[<at>] += <float>
                    yield ys.pop() + i
                    yield from (<int> for j in walk(n - 2, [n], c))
                return n
            LOG.append(list(walk(<int> % 4, <L>, <A>)))

            def walk(n, i, ys):
                if n > 0:
                    yield from walk(n - 1, <int>, <L>)
                    ys.append(<int>)
                    for j in walk(n - 2, <int>, [n]):
                        yield from walk(j % 2 - 1, j, ys)
                yield <int>
            for <I> in walk(<int> % 4, <int>, <L>):
                <loop>

            def walk(n, x):
                if n <= 0:
                    yield [<int>], x
                    return
                for ys, y in walk(n - 1, <float>):
                    for zs, x in walk(n - 2, y):
                        yield ys + zs, <float>
                    ys.append(<int>)
                    yield ys, x
            for ys, <X> in walk(<int> % 4, <float>):
                <loop>
        """),
    },
}
