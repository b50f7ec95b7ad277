"""More themes, for what programs seldom do and compilers often get wrong."""

from .grammar import blocks, forms

CORNERS = {
    "iterators": {
        "source": forms("""
            it ¦ it ¦ <L> ¦ range(<count>) ¦ reversed(<L>) ¦ steps(<count>, LOG) ¦ (<int>, <int>)
            (<int> for <I> in <source> if <test>) ¦ map(abs, <source>) ¦ filter(None, <source>)
            (u + v for u, v in zip(<source>, <source>)) ¦ (u for u, _ in enumerate(<source>, <I>))
            itertools.chain(<source>, <source>) ¦ itertools.islice(<source>, <small>)
            range(<int> % 7, <int> % 7, <I> % 3 - 1 or 2) ¦ itertools.accumulate(<source>)
            itertools.islice(<source>, <I> % 3, <I> % 5) ¦ itertools.repeat(<int>, <I> % 4)
            (u - v for u, v in itertools.combinations(<L>[:4], 2)) ¦ map(sum, zip(it, <source>, it))
            (u * v for u, v in itertools.product(<L>[:3], range(2)))
            itertools.islice(itertools.cycle((<I>, 1)), <small>)
        """),
        "int": forms("""
            next(it, <int>) ¦ next(it) ¦ sum(<source>) ¦ min(<source>, default=<int>)
            len(list(<source>)) ¦ max(<source>, key=lambda n: n % 3, default=1)
            functools.reduce(lambda u, v: u - v, <source>, <int>)
        """),
        "test": forms("any(<source>) ¦ all(<source>) ¦ <int> in <source>"),
        "statement": forms("""
            it = iter(<source>) ¦ it = iter(<source>) ¦ <L> = list(<source>)[:6] ¦ <L>.append(<I>)
            <I>, <I> = <source> ¦ <I>, *zs = <source> ¦ <L> and <L>.pop() ¦ LOG.append(<int>)
        """)
        + blocks("""
            for <counter>, <I> in zip(range(6), <source>):
                <loop>

            for <I> in itertools.islice(<source>, 5):
                <loop>
            else:
                <block>

            def numbers(j):
                for k in range(<count>):
                    if <test>:
                        yield <int>
                    j += <int>
                yield j
            it = numbers(<int>)
        """),
        "result": forms("list(it) ¦ <L>"),
    },
    "protocols": {
        "int": forms("""
            tally.n ¦ tally.half ¦ (<int> + tally) ¦ (tally + <int>).n ¦ tally(<int>) ¦ len(tally)
            tally[<I> % 4] ¦ sum(tally) ¦ next(it, <int>) ¦ sum(map(tally, <L>[:4]))
            seen[<I> % 3] ¦ seen.pop(<I> % 3, 0) ¦ max(<L>[:4], key=tally, default=0)
        """),
        "test": forms("""
            tally == <int> ¦ <float> != tally ¦ <int> > tally ¦ tally ¦ <int> in tally
            <I> % 3 in seen
        """),
        "statement": forms("""
            tally -= <int> ¦ tally += <int> ¦ tally = Tally(<int>) ¦ j = (tally + <float>).n
            it = map(tally, <L>[:4]) ¦ it = filter(lambda n: 1 // (n % 3), range(<count>))
            it = map(lambda u, v: next(iter(range(u % 4, 3))) + v, <L>[:4], range(9))
            <L>.sort(key=tally) ¦ <L>.sort(key=lambda n: n * len(<L>) - n) ¦ <L>.clear()
            seen[<I> % 3] += 1 ¦ seen.clear() ¦ LOG.append(seen) ¦ <I>, <I>, <I> = tally
        """)
        + blocks("""
            try:
                <I> = next(it)
            except (StopIteration, ZeroDivisionError):
                <block>

            for <I> in it:
                <loop>

            for <I> in seen:
                <loop>
        """),
        "result": forms("tally.n ¦ dict(seen) ¦ list(it) ¦ <L>"),
    },
    "recursion": {
        "statement": forms("<L>.append(<int>) ¦ <A>[<at>] += <float>")
        + blocks("""
            def down(n, i, x, ys, c, k=2):
                nonlocal j, y
                if n <= 0:
                    return <result>
                <I> = <int>
                first = down(n - 1, <int>, <float>, <list>, <array>)
                <X> += <float>
                <L>.append(<I>)
                return (first if <test> else down(n - 2, j, y, ys, c))
            j = j + k + y * 0
            LOG.append(down(<int> % 4, <int>, <float>, <L>, <A>))

            def total(n, i, x):
                nonlocal j
                if n == 0 or <test>:
                    return <int>
                for _ in range(2):
                    j += 1
                    i += total(n - 1, <int>, <float>)
                return <int>
            <I> = total(<int> % 4, <int>, <float>)
        """),
    },
    "mixtures": {
        "thing": forms("""
            <I> ¦ <X> ¦ <int> ¦ <float> ¦ None ¦ "word" ¦ bool(<test>) ¦ <A> ¦ <L> ¦ (<I>, <X>)
            [<I>] ¦ np.int64(<I> % 9) ¦ <A>[1:] ¦ (<L>, <I>) ¦ {<I>: <X>} ¦ <P>
        """),
        "key": forms("<I> % 3 ¦ <I> % 3 ¦ True ¦ 1.0 ¦ np.int64(<I> % 2) ¦ (<I> % 2, 1) ¦ 'k'"),
        "test": forms("<key> in store ¦ bag and bag[-1] is <L> ¦ bag and type(bag[0]) is int"),
        "statement": forms("""
            bag.append(<thing>) ¦ bag.append(<thing>) ¦ store[<key>] = <thing> ¦ bag = [<thing>] * 2
            bag[-1:] = [<thing>] ¦ store.pop(<key>, None) ¦ store.setdefault(<key>, <thing>)
            bag and bag.pop() ¦ <L>.append(<int>) ¦ <A>[<at>] = <float> ¦ bag = bag[-3:]
            bag = [<thing> for <I> in range(<count>)] ¦ vars(<P>)["n"] = <int> ¦ <I> += <P>.n
            setattr(<P>, "n", <int>) ¦ globals()["G"] = <int> ¦ LOG.append(store.get(<key>))
            <L>[:] = <list>[:4] ¦ <L> *= <I> % 2 ¦ <L>.clear() ¦ store.update({<key>: <thing>})
            <P>.scale = <int> ¦ <I> += <P>.scale ¦ <L> = sorted(<L>, key=lambda n: -n % 3)
            bisect.insort(<L>, <int>) ¦ <I> in <L> and <L>.remove(<I>) ¦ LOG.append(tuple(bag))
        """),
        "result": forms("(bag, store) ¦ (bag, store, <L>)"),
    },
    "views": {
        "viewed": forms("""
            <A>[<window>] ¦ <M>[<window>, <window>] ¦ <M>.T ¦ <M>.ravel() ¦ <M>.reshape(-1) ¦ <A>
            view[<window>] ¦ view.T ¦ view[None] ¦ <A>[<at>, ...] ¦ <M>[<at>] ¦ view.copy()
            np.asarray(view) ¦ view.astype(<dtype>, copy=False) ¦ np.ascontiguousarray(view)
            (view + 1) ¦ view.squeeze() ¦ np.flip(view) ¦ view.real ¦ <M>[:, <at>]
        """),
        "float": forms("view.ravel()[0] ¦ <A>[<at>] ¦ <M>[<at>, <at>]"),
        "int": forms("view.size ¦ view.ndim"),
        "test": forms("view is <A> ¦ view.flags.c_contiguous"),
        "statement": forms("""
            view = <viewed> ¦ view = <viewed> ¦ view[...] = <float> ¦ view += 1 ¦ view *= view
            view[...] = view.T.ravel().reshape(view.shape) ¦ LOG.append(view) ¦ <P>.values = view
            bag.append(view) ¦ <A>[<at>] = <float> ¦ c = <A> + 1 ¦ w = <M> * 2 ¦ <A>[::-1] = <A>
            <M> -= <M>.T ¦ <M>[1:] = <M>[:-1] ¦ <A> -= <A>[0] ¦ <M> -= <M>[0] ¦ view = opaque(view)
        """),
        "result": forms("view ¦ (view, bag) ¦ <viewed> ¦ <A>"),
    },
    "scalars": {
        "number": forms("""
            z ¦ z ¦ z ¦ <I> ¦ <X> ¦ <small> ¦ 200 ¦ -1 ¦ <A>[0] ¦ <A>[0] ¦ np.int16(<I> % 999) ¦ 0.5
            (<number> <ring> <number>) ¦ (<number> // <number>) ¦ (<number> / <small>) ¦ (-<number>)
            (<number> <order> <number>) ¦ abs(<number>) ¦ max(<number>, <number>) ¦ <number> ** 2
            np.uint64(<I> % 9) ¦ (<number> % <small>) ¦ (<number> if <test> else <number>)
        """),
        "test": forms("<number> ¦ <number> == <number> ¦ isinstance(z, (int, np.floating))"),
        "statement": forms("""
            z = <number> ¦ z = <number> ¦ z <ring>= <number> ¦ <A>[<at>] = <number>
            c = <A> <ring> <number> ¦ bag.append(<number>) ¦ <A> += <number>
            c = np.array([<number>] * len(a)) ¦ z = np.add(<number>, <number>) ¦ z = bool(z)
            z = int(z.real) ¦ z = sum([z, <number>])
        """),
        "result": forms("(z, bag) ¦ (z, <A>) ¦ <number>"),
    },
    "sweeps": {
        "row": forms("<A> ¦ <A> ¦ (<row> * 0.5 + <row>) ¦ abs(<row> - <float>) ¦ <M>[<at>]"),
        "grid": forms("<M> ¦ <M> ¦ (<grid> * 0.5 - <row>) ¦ (<grid> + <grid>) ¦ <M>.T"),
        "sweep": forms("""
            <A> += <row> ¦ <A>[:] = <row> ¦ <A> = <row> * 0.25 ¦ <M> -= <grid> ¦ <M> = <grid> / 2
            <A>[1:-1] = <row>[2:] + <row>[:-2] ¦ <M>[1:, 1:] = <grid>[:-1, 1:] + <grid>[1:, :-1]
            <A> = np.floor(np.clip(<grid> * 1.0, -9, 9)).sum(1) ¦ <X> = (<row>).max() + 0
            <A> = np.where(<row> > 1, <row>, 0.5) ¦ <M>[:, 0] += <row> ¦ <A> *= 0.5
        """),
        "statement": forms("<sweep>")
        + blocks("""
            for _ in range(<count>):
                <sweep>

            for _ in range(<count>):
                <sweep>
                <sweep>
                <sweep>

            w, u = np.floor(np.clip(<grid> * 1.0, -9, 9)), np.floor(np.clip(<grid> * 1.0, -9, 9))
            for <counter> in range(len(a)):
                <A>[<counter>] = (u @ w[<counter>])[-1] + 0
                <loop>
        """),
        "result": forms("<A> ¦ <M>"),
    },
    "warnings": {
        "risk": forms("""
            <A> / (<A> // 2) ¦ np.sqrt(<A> - <small>) ¦ np.float64(<float>) / (<I> % 2) ¦ <A> % <A>
            <A>[<at>] * 1e308 * 9 ¦ np.log(<float> - 2) ¦ np.int64(<I> % 9) * 2**62 ¦ <M> * 1e308
            (abs(<A>) * 1e308).sum() ¦ np.int8(100) + np.int8(<I> % 99) ¦ np.int64(3) // (<I> % 2)
            (<I> % 9 * 2**61 ^ np.int64(5)) & 255 ¦ np.float32(<float> * 1e39)
        """),
        "statement": forms("""
            <risk> ¦ u = <risk> ¦ u = <risk> if <test> else 0 ¦ <I> = np.size(<risk>)
            bag.append(<risk>) ¦ <I> += bool(np.isfinite(<risk>).all()) ¦ u = (<risk>) * 0
        """),
        "result": forms("bag"),
    },
    "queues": {
        "int": forms("len(queue) ¦ sum(queue) ¦ (queue[<I> % 2 - 1] if queue else 0) ¦ len(s)"),
        "test": forms("queue ¦ <int> in queue ¦ <X> in bag ¦ bag.count(<float>)"),
        "statement": forms("""
            queue.append(<int>) ¦ queue.appendleft(<int>) ¦ queue and queue.pop() ¦ queue.clear()
            queue = collections.deque(<L>, maxlen=<small>) ¦ queue.extend(<L>[:2]) ¦ s.add(<I> % 9)
            queue.rotate(<I> % 3) ¦ bag.append(<float>) ¦ bag.append(<X>) ¦ s |= {<I> % 4}
            heapq.heappush(heap, (<int>, <int>)) ¦ <I>, <I> = heapq.heappop(heap) if heap else t
            <I>, <I> = heapq.heappushpop(heap, (<int>, 0)) ¦ s = s - {<I> % 4} ¦ <L> = sorted(s)
            <I>, <I> = heapq.heapreplace(heap, (<int>, 1)) ¦ bisect.insort_left(heap, (<int>, 2))
            del <L>[<I> % 3 - 1] ¦ <L>.remove(<I> % 3)
        """)
        + blocks("""
            for <I> in queue:
                <loop>

            for <I> in s:
                <loop>

            <counter> = 0
            while queue and <counter> < 6:
                <counter> += 1
                <I> = queue.popleft()
                <loop>
        """),
        "result": forms("list(queue) ¦ (s, heap) ¦ bag"),
    },
    "members": {
        "point": forms("(<I> % 3, <small>) ¦ (-1, <I>) ¦ (<int> % 2, 1.0) ¦ (<I> % 2,) ¦ <I> % 3"),
        "datum": forms("data[<I> % len(data)] ¦ data[-1] ¦ <point> ¦ [<small>, <X>] ¦ [] ¦ None"),
        "int": forms("""
            grid.get(<point>, 4) ¦ sum(pool) ¦ min(pool, key=lambda n: n % 5) ¦ data.count(<point>)
        """),
        "test": forms("""
            <point> in grid ¦ <datum> == <datum> ¦ <datum> != <datum> ¦ <point> in data ¦ <datum>
            <int> in range(<int> % 9) ¦ <I> not in range(9, <small>, -2) ¦ <I> in pool
        """),
        "statement": forms("""
            grid[<point>] = <int> ¦ grid[<point>] = grid.get(<point>, 0) + 1 ¦ pool.add(<int> % 40)
            pool.discard(<I> % 7) ¦ data.append(<datum>) ¦ grid.pop(<point>, 0)
        """)
        + blocks("""
            for <I> in pool:
                <loop>
        """),
        "result": forms("grid ¦ [*pool] ¦ data"),
    },
    "text": {
        "text": forms("""
            word ¦ word ¦ "ab" ¦ "" ¦ (<text> + <text>)[:9] ¦ <text>[<window>] ¦ str(<I> % 99)
            <text>.upper() ¦ chr(97 + <I> % 26) ¦ (<text> or "z")[<I> % 2 - 1] ¦ f"{<I> % 99:3d}"
            "".join(sorted(<text>)) ¦ (<text> if <test> else <text>) ¦ <text>.replace("a", "")
            "".join(u for u in <text> if u != "b") ¦ max(<text>, default="") ¦ "%s" % (<I> % 9)
        """),
        "int": forms("""
            len(<text>) ¦ ord((<text> + "é")[0]) ¦ <text>.count("a") ¦ <text>.find("b")
            sum(u == v for u, v in zip(<text>, <text>)) ¦ store.get(<text>, 0)
        """),
        "test": forms("<text> <order> <text> ¦ <text> in <text> ¦ <text> ¦ <text>.isdigit()"),
        "statement": forms("""
            word = <text> ¦ word = <text> ¦ store[<text>] = <int> ¦ bag.append(<text>)
            store[word] = store.get(word, 0) + 1
        """)
        + blocks("""
            for letter in <text>:
                if letter <order> "b" or letter in "xé":
                    word = letter
                <loop>

            match <text>:
                case "ab" | "":
                    <block>
                case word:
                    <block>
        """),
        "result": forms("<text> ¦ (store, bag)"),
    },
}
