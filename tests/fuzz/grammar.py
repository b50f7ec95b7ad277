"""What generated programs are made of: for each theme, the forms of each kind of phrase.

A form names its parts in angle brackets. Lower-case kinds are expressions and upper-case ones are
variables. No form lets an integer or a list grow without bound, and floats are summed only once
they are whole numbers, so that a reassociated sum cannot change which way a later branch goes.
"""

from textwrap import dedent


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ¦ ")]


def blocks(text):
    return dedent(text).strip().split("\n\n")


LEAVES = {
    "I": forms("i ¦ j ¦ k"),
    "X": forms("x ¦ y"),
    "A": forms("a ¦ b ¦ c"),
    "M": forms("m ¦ w"),
    "L": forms("xs ¦ ys ¦ ys ¦ zs"),
    "D": forms("d ¦ d ¦ p.table"),
    "P": forms("p ¦ q"),
    "small": forms("1 ¦ 2 ¦ 3 ¦ 5 ¦ 7"),
    "edge": forms("0 ¦ -1 ¦ 255 ¦ 2**31 ¦ 2**53 + 1 ¦ 2**62 ¦ 2**63 - 1 ¦ -(2**63) ¦ 2**64 - 1"),
    "real": forms("0.5 ¦ 2.0 ¦ -1.25 ¦ 0.1 ¦ 3.0 ¦ 1.0 ¦ 0.0 ¦ -0.0 ¦ 1e308"),
    "dtype": forms("float ¦ np.int64 ¦ np.float32 ¦ np.int32 ¦ np.uint8 ¦ bool"),
    "sum": forms("+ ¦ -"),
    "ring": forms("+ ¦ - ¦ *"),
    "order": forms("< ¦ <= ¦ > ¦ >= ¦ == ¦ !="),
    "error": forms("Exception ¦ (IndexError, KeyError) ¦ ArithmeticError ¦ ValueError"),
    "count": forms("len(a) ¦ len(a) ¦ len(a) - 1 ¦ <small> ¦ <I> % 5 ¦ a.shape[0]"),
    "window": forms(": ¦ 1: ¦ :-1 ¦ ::2 ¦ ::-1 ¦ 1:-1 ¦ :<I> % 4 ¦ <I> % 3:"),
    "at": forms("0 ¦ -1 ¦ 1 ¦ <I> % len(a) ¦ <I> % len(a) ¦ <I> % len(a) ¦ <I> % 3 - 1"),
    "int": forms("<I> ¦ <I> ¦ <I> ¦ <small> ¦ G"),
    "float": forms("<X> ¦ <X> ¦ <X> ¦ <real> ¦ H"),
    "test": forms("<I> <order> <small> ¦ <X> <order> <real> ¦ <I> % 2"),
    "array": forms("<A>"),
    "matrix": forms("<M>"),
    "list": forms("<L> ¦ [<I>, <I>]"),
    "statement": forms("<I> += <small> ¦ <X> <sum>= <float> ¦ <I> = <int>"),
    "result": forms("<I> ¦ <X>"),
}

CORE = {
    "int": forms("""
        (<int> <sum> <int>) ¦ (<int> <sum> <int>) ¦ (<int> * <small>) ¦ (<int> % <small>)
        (<int> if <test> else <int>) ¦ (<int> // <small>)
    """),
    "float": forms("(<float> <ring> <float>) ¦ (<float> <ring> <int>) ¦ (<float> / <small>)"),
    "test": forms("""
        <int> <order> <int> ¦ <float> <order> <float> ¦ (not <test>) ¦ (<test> and <test>)
        (<test> or <test>) ¦ <int> < <int> <= <int>
    """),
    "statement": forms("<I> = <int> ¦ <X> = <float> ¦ <I> <sum>= <int> ¦ <X> <ring>= <float>")
    + blocks("""
        if <test>:
            <block>

        if <test>:
            <block>
        else:
            <block>

        for <I> in range(<count>):
            <loop>

        for <I> in range(<count>):
            <loop>
    """),
}

THEMES = {
    "integers": {
        "int": forms("""
            (<int> <sum> (<edge>)) ¦ (<int> * <int> % 1009) ¦ (<int> // <int>) ¦ (<int> % <int>)
            (<int> & <int>) ¦ (<int> | <int>) ¦ (<int> ^ <int>) ¦ (<int> << <small>) ¦ (-<int>)
            (<int> >> <int> % 70) ¦ (~<int>) ¦ abs(<int>) ¦ min(<int>, <int>) ¦ max(<int>, <int>)
            (<int> * 6364136223846793005 & 0xFFFFFFFF) ¦ (<int> * <int> & (2**64 - 1)) ¦ (<edge>)
            divmod(<int>, <int>)[1] ¦ (<int> % 9) ** 3 ¦ int(<test>) ¦ (<int> + bool(<test>))
            (<int> or <int>) ¦ (<int> and <int>) ¦ int(<int>).bit_length() ¦ math.gcd(<int>, <int>)
            ((<int> << <int> % 66) % 2**32) ¦ np.int64(<int>) ¦ np.int8(<int> % 128) ¦ int(<int>)
        """),
        "statement": forms("<I>, <I> = <int>, <int> ¦ <I> ^= <int> ¦ <I> //= <small>"),
    },
    "floats": {
        "float": forms("""
            (<float> / <float>) ¦ (<float> // <float>) ¦ (<float> % <float>) ¦ (<int> / <int>)
            abs(<float>) ¦ (-<float>) ¦ min(<float>, <float>) ¦ max(<float>, <int>) ¦ float(<int>)
            math.sqrt(abs(<float>)) ¦ math.sqrt(<float>) ¦ np.sqrt(<float>) ¦ math.exp(<float> % 9)
            math.log(abs(<float>) + 1) ¦ math.sin(<float>) ¦ np.float64(<float>) ¦ float(<float>)
            np.float32(<float>) ¦ (<float> if <test> else <int>) ¦ math.copysign(<float>, <float>)
            (<float> + 1j * <float>).imag ¦ np.maximum(<float>, <float>) ¦ (<float> or <float>)
        """),
        "int": forms("int(<float>) ¦ round(<float>) ¦ math.floor(<float>)"),
        "test": forms("<float> <order> <int> ¦ math.isnan(<float>) ¦ isinstance(<X>, float)"),
        "statement": forms("<X> = <int> ¦ <X>, <X> = <float>, <float> ¦ <X> /= <float>"),
    },
    "control": {
        "int": forms("(<I> := <int>)"),
        "statement": blocks("""
            <counter> = 0
            while <counter> < <small> and <test>:
                <counter> += 1
                <loop>

            <counter> = <small>
            while True:
                <counter> -= 1
                if <counter> < 0:
                    break
                <loop>

            for <I> in range(<count>, <I> % 3 - 1, -<small>):
                <loop>
            else:
                <block>

            for <X> in (<int>, <float>, <float>):
                <loop>

            if <test>:
                return <result>

            if <test>:
                <block>
            elif <test>:
                <block>

            match <int> % 4, <X>:
                case 0, _:
                    <block>
                case 1 | 2, float(<X>) if <test>:
                    <block>

            u = None
            if <test>:
                u = <result>
            <block>
            if u is not None:
                LOG.append(u)
        """),
    },
    "exceptions": {
        "int": forms("(<int> // (<I> % 3))"),
        "float": forms("<A>[<I>]"),
        "statement": forms("assert <test> or <test>, <I>")
        + blocks("""
            try:
                <block>
            except <error>:
                <block>

            try:
                <block>
                if <test>:
                    raise ValueError(<int>)
            except <error> as error:
                LOG.append(str(error))
            else:
                <block>

            try:
                <block>
            finally:
                <block>

            with Scope(<I>) as <I>:
                <block>

            with np.errstate(all="ignore"):
                <block>

            if <test>:
                v = <int>
            <I> = v if <test> else 0
        """),
    },
    "elements": {
        "float": forms(
            "<A>[<at>] ¦ <A>[<at>] ¦ <M>[<at>, <at>] ¦ <M>[<at>][<at>] ¦ TABLE[<I> % 4]"
        ),
        "statement": forms("""
            <A>[<at>] = <float> ¦ <A>[<at>] += <float> ¦ <M>[<at>, <at>] = <float> ¦ <A> = <A>
            <A>[<at>], <A>[<at>] = <A>[<at>], <A>[<at>] ¦ <A>, <A> = <A>, <A> ¦ TABLE[<I> % 4] += 1
        """)
        + blocks("""
            for <counter> in range(len(a)):
                <A>[<counter>] = <A>[<counter>] <ring> <float>

            for <counter> in range(1, len(a)):
                <A>[<counter>] <sum>= <A>[<counter> - 1] * <float>
                <loop>

            for <counter> in range(<count>):
                if <A>[<counter>] <order> <float>:
                    <X> += <A>[<counter> + 1]

            for <counter> in range(len(a)):
                for k in range(<count>):
                    <M>[<counter>, k] += <M>[k, <counter>] * <A>[k]

            for <counter> in range(len(a)):
                y = 0
                for k in range(<counter>):
                    y += <M>[<counter>, k] <ring> <A>[k]
                <A>[<counter>] = y

            for <X> in <A>[<window>]:
                <loop>

            for <I>, (<X>, <X>) in enumerate(zip(<A>, <array>)):
                <loop>

            for c in <M>:
                <loop>
        """),
        "result": forms("<A> ¦ <M>"),
    },
    "arrays": {
        "array": forms("""
            (<array> + <array>) ¦ (<array> * <array>) ¦ (<array> <ring> <float>) ¦ <array>[::-1]
            (<int> <ring> <array>) ¦ (<array> / <array>) ¦ (<array> // <small>) ¦ abs(<array>)
            (<array> % <small>) ¦ np.where(<mask>, <array>, <float>) ¦ np.sqrt(abs(<array>))
            <array>.copy() ¦ <array>.astype(float) ¦ (<mask>).astype(<dtype>) ¦ np.arange(len(a))
            np.zeros(len(a)) ¦ np.ones_like(<array>) ¦ np.full(len(a), <float>)
            np.cumsum(<array>) ¦ np.roll(<array>, <I> % 5) ¦ (np.minimum(<array>, <array>) + 0)
            <array>[(np.arange(len(a)) * <small>) % max(len(a), 1)] ¦ (np.sort(<array>) + 0)
            np.concatenate((<array>[1:], <array>[:1])) ¦ np.floor(<array>) ¦ np.asarray(<array>)
        """),
        "mask": forms("<array> <order> <float> ¦ (<array> <order> <array>) & (<A> > 0)"),
        "whole": forms("np.floor(np.clip(<array> * 1.0, -99, 99))"),
        "float": forms("""
            <whole>.sum() ¦ (<array>.max() + 0) ¦ <array>[<at>] ¦ (<whole> @ <whole> + 0)
            <whole>[<mask>].sum() ¦ <whole>.mean()
        """),
        "int": forms("(<mask>).sum() ¦ <array>.argmax() ¦ len(<array>[<mask>])"),
        "test": forms("(<mask>).any() ¦ np.all(<mask>) ¦ <A> is <A>"),
        "statement": forms("""
            <A> = <array> ¦ <A> = <array> ¦ c = <array> ¦ <A> += <array> ¦ <A> *= <int> % 3
            <A>[:] = <array> ¦ <A>[<window>] = <float> ¦ <A>[1:] = <array>[:-1] ¦ <A>.fill(<I> % 9)
            <A>[:-1] += <array>[1:] ¦ <A>[<mask>] = <float> ¦ <A>[<mask>] *= 2 ¦ <A>[<at>] = <float>
            np.add(<array>, <array>, out=<A>) ¦ LOG.append(<array>) ¦ <A>, <A> = <array>, <array>
        """),
        "result": forms("<array> ¦ <A> ¦ <array>[<window>] ¦ <array>[<mask>]"),
    },
    "matrices": {
        "matrix": forms("""
            (<matrix> + <matrix>) ¦ (<matrix> * <array>) ¦ <matrix>.T ¦ <matrix>[::-1]
            (<array>[:, None] <ring> <array>) ¦ (<matrix> <ring> <float>) ¦ <matrix>.copy()
            np.where(<matrix> > <float>, <matrix>, <array>) ¦ np.outer(<array>, <array>)
            np.cumsum(<matrix>, axis=<I> % 2) ¦ np.roll(<matrix>, 1, 0) ¦ np.eye(len(a))
            (<square> @ <square> + 0) ¦ <matrix>.ravel().reshape(len(a), len(a)).copy()
        """),
        "square": forms("np.floor(np.clip(<matrix> * 1.0, -9, 9))"),
        "array": forms("""
            <matrix>[<at>] ¦ <matrix>[:, <at>] ¦ <square>.sum(axis=0) ¦ <square>.sum(1)
            (<matrix>.min(axis=1) + 0) ¦ <matrix>.argmax(axis=0) ¦ np.diag(<matrix>).copy()
        """),
        "float": forms("<square>.sum() ¦ <matrix>[<at>, <at>]"),
        "statement": forms("""
            <M> = <matrix> ¦ <M> += <matrix> ¦ <M>[<at>] = <array> ¦ <M>[:, <at>] += <array>
            <M>[1:, :-1] = <matrix>[:-1, 1:] ¦ <M>[<window>, <window>] = <float> ¦ <A> = <array>
            <M>[...] = <matrix> ¦ <M>[<matrix> > <float>] = <int> ¦ <A>[<at>] = <float>
        """),
        "result": forms("<matrix> ¦ <array> ¦ <M>[<window>, <window>]"),
    },
    "lists": {
        "list": forms("""
            [<int>] * <small> ¦ <list>[<window>] ¦ (<list> + <list>)[:6] ¦ sorted(<list>)
            [<int> for <I> in range(<count>)] ¦ [<int> for <I> in <list> if <test>] ¦ list(<list>)
            [<int>, <int>, <int>] ¦ list(reversed(<list>)) ¦ list(range(<count>))
        """),
        "int": forms("""
            len(<list>) ¦ sum(<list>) ¦ (<list> or [0])[-1] ¦ max(<list>, default=0) ¦ <L>[0]
            (<L>.pop() if <L> else 0) ¦ <list>.count(<int>) ¦ t[<I> % 2] ¦ sum(t)
        """),
        "test": forms("""
            <int> in <list> ¦ <L> ¦ <L> is <L> ¦ <list> == <list> ¦ t <order> (<int>, <int>)
            any(<test> for <I> in <list>[:6])
        """),
        "statement": forms("""
            <L>.append(<int>) ¦ <L>.append(<int>) ¦ <L> = <list> ¦ <L> = <L> ¦ <L>[-1] = <int>
            <L> += [<int>] ¦ <L>.insert(<I> % 4, <int>) ¦ <L>.sort() ¦ <L>.reverse()
            <L>.extend(<list>[:2]) ¦ del <L>[<I> % 4 + 1 :] ¦ t = <int>, <int> ¦ <I>, <I> = t
            LOG.append(<L>) ¦ rows.append(<list>) ¦ <L> = rows[<I> % len(rows)] ¦ rows[0][0] += 1
            <I>, *zs = <list> + [1] ¦ pairs.append((<int>, <float>)) ¦ <I>, <X> = pairs[-1]
        """)
        + blocks("""
            for <counter>, <I> in enumerate(<list>):
                if <counter> > 5:
                    break
                <loop>

            for <I>, <X> in pairs[:4]:
                <loop>
        """),
        "result": forms("<L> ¦ <list> ¦ t ¦ rows ¦ pairs"),
    },
    "tables": {
        "int": forms("""
            <D>.get(<int> % 4, <int>) ¦ len(<D>) ¦ sum(<D>.values()) ¦ <D>.pop(<I> % 4, 0) ¦ <D>[1]
            <D>.setdefault(<int> % 5, <int>) ¦ len(s) ¦ named["n"] ¦ ord("abc"[<I> % 3])
        """),
        "test": forms("<int> % 4 in <D> ¦ <int> not in s ¦ <D>"),
        "statement": forms("""
            <D>[<int> % 5] = <int> ¦ <D>[<I> % 3] = <D>.get(<I> % 3, 0) + 1 ¦ d = <D>
            d = {<I> % 4: <int> for <I> in range(<count>)} ¦ s.add(<int>) ¦ s.discard(<int>)
            named["n"] += <int> ¦ d = dict(<D>) ¦ counts[<int> % 3] += <float>
            queue.append(<int>) ¦ <I> = queue.popleft() if queue else 0 ¦ LOG.append(<D>)
            heapq.heappush(heap, <int>) ¦ <I> = heapq.heappop(heap) if heap else 1
        """)
        + blocks("""
            for <I>, <I> in list(<D>.items())[:4]:
                <loop>

            for <I> in <D>:
                <X> += <int>
        """),
        "result": forms("<D> ¦ s ¦ named ¦ dict(counts) ¦ list(queue) ¦ heap"),
    },
    "objects": {
        "int": forms("<P>.n ¦ <P>.bump(<int>) ¦ <P>.twice ¦ (<P> + <P>).n"),
        "float": forms("<P>.x ¦ Pair(<int>, <float>).x"),
        "array": forms("<P>.values"),
        "test": forms("<P> is <P>"),
        "statement": forms("""
            <P>.n = <int> ¦ <P>.n += <int> ¦ <P>.x = <float> ¦ <P>.x *= <float> ¦ <P> = <P>
            q = Point(<int>, <float>, <array>) ¦ <P>.values = <array> ¦ <P>.values[<at>] = <float>
            LOG.append(<P>) ¦ G = <int> ¦ H = <float> ¦ G += 1 ¦ <A> = <P>.values
        """),
        "result": forms("<P> ¦ <P>.values ¦ Pair(<int>, <float>)"),
    },
    "calls": {
        "int": forms("""
            (lambda i, j=<small>: <int>)(<int>) ¦ sum(<int> for <I> in range(<count>))
            descend(<int> % 5, <int>) ¦ sum(steps(<int> % 4, LOG))
            spread(<int>, *t, scale=<I> % 3)
        """),
        "statement": forms("<I>, <X> = <helper> ¦ <I>, <X> = <helper> ¦ <helper>")
        + blocks("""
            def inner(j):
                nonlocal i, x
                <I> = <int>
                x = <float>
                return <int>
            <block>
            <I> = inner(<int>) + inner(<int>)

            for <I> in steps(<count>, LOG):
                <loop>

            later = [lambda: <int> for <I> in range(2)]
            <block>
            <I> = later[0]()
        """),
    },
    "opaque": {
        "int": forms("opaque(<int>) ¦ opaque(<int>) ¦ len(str(<int>)) ¦ meddle(<P>, <A>, <L>)"),
        "float": forms("opaque(<float>) ¦ RANDOM.random()"),
        "array": forms("opaque(<array>)"),
        "statement": forms("""
            print(<int>, <float>) ¦ LOG.append(<result>) ¦ LOG.append(f"{<I>}:{<X>:.2f}")
            meddle(<P>, <A>, <L>) ¦ print(<L>) ¦ <L> = opaque(<L>) ¦ <X> = opaque(<float>)
        """),
    },
}

# The locals that a function starts with, in an order in which they may refer to each other.
LOCALS = {
    "j": forms("0 ¦ 1 ¦ i + 1"),
    "k": forms("0 ¦ 2 ¦ len(a)"),
    "y": forms("0 ¦ 0.0 ¦ x * 0.5"),
    "c": forms("a ¦ a * 1.0 ¦ np.zeros(len(a)) ¦ b[::-1] ¦ a + b"),
    "w": forms("m ¦ m.T ¦ m * 1.0 ¦ np.ones((len(a), len(a)))"),
    "ys": forms("[1] ¦ [i, 2] ¦ [0] * (len(a) + 1) ¦ list(xs)"),
    "zs": forms("[] ¦ xs ¦ [3, 1, 2]"),
    "rows": forms("[[1], [i]] ¦ [[0] * 2 for _ in range(len(a) + 1)] ¦ [xs] ¦ [[i]] * 2"),
    "pairs": forms("[(i, x)]"),
    "t": forms("i, 1"),
    "d": forms("{1: 2} ¦ {1: i, 0: 1} ¦ p.table"),
    "s": forms("set() ¦ {1, i}"),
    "named": forms('{"n": i}'),
    "counts": forms("collections.defaultdict(int) ¦ collections.defaultdict(float)"),
    "queue": forms("collections.deque() ¦ collections.deque([i])"),
    "heap": forms("[]"),
    "q": forms("p ¦ Point(i, x, a)"),
    "it": forms("iter(xs) ¦ iter(range(5)) ¦ steps(4, LOG) ¦ (n * n for n in xs)"),
    "stream": forms("averager(1) ¦ guarded(3) ¦ relayed(3)"),
    "tally": forms("Tally(2) ¦ Tally(int(i))"),
    "seen": forms("collections.Counter(xs) ¦ collections.defaultdict(int)"),
    "bag": forms("[] ¦ [i] ¦ [x, i] ¦ [None]"),
    "store": forms("{} ¦ {1: x}"),
    "word": forms('"abba" ¦ "bé" * len(xs) ¦ str(len(a))'),
    "view": forms("a[1:] ¦ m[:1] ¦ a"),
    "level": forms("FILL ¦ NAN ¦ x ¦ x * 1.0 ¦ np.nan"),
    "other": forms("FILL ¦ 0.5 ¦ x"),
    "levels": forms("[] ¦ [FILL, x] ¦ [NAN] * 3 ¦ [n / 2 for n in range(len(a))]"),
    "spot": forms("SPOTS[0] ¦ (x, x) ¦ (0.0, 0.0)"),
    "near": forms("SPOTS[1] ¦ (x, 1.0)"),
    "spots": forms("SPOTS ¦ SPOTS[1:] ¦ [(x, x)] ¦ [(n / 2, 0.0) for n in range(len(a) + 1)]"),
    "lease": forms("None ¦ Lease(i)"),
    "spare": forms("None ¦ Holder()"),
    "holder": forms("Holder() ¦ Holder(Lease(9))"),
    "leases": forms("[] ¦ [Lease(8)]"),
    "rented": forms("{}"),
    "probe": forms("weakref.ref(Holder)"),
    "crowd": forms("[p] ¦ [Point(n, x, a) for n in range(len(a) + 1)] ¦ [Point(i, x, a)] * 2"),
    "head": forms("Link(i, x) ¦ KEPT[0] ¦ Heavy(1, x, Link(i, 0.5))"),
    "tail": forms("Link(0, 0.0) ¦ KEPT[-1]"),
    "index": forms('{} ¦ {"k1": KEPT[0]}'),
    "roster": forms("{} ¦ {1: p}"),
    "beads": forms("[Bead(n, x) for n in range(len(a) + 1)] ¦ [Bead(i, x)] * (len(a) + 2)"),
    "bead": forms("Bead(1, 0.5) ¦ Knot(2, None)"),
    "twin": forms("Bead(3, x)"),
    "scores": forms("{} ¦ {each: 1 for each in beads}"),
    "pool": forms("opaque({1, 9, 40, 17})"),
    "grid": forms("opaque({(0, 1): 2, (-2, 0): 3})"),
    "data": forms('opaque([(0, 1), [1, x]]) ¦ opaque([None, "a", 1, [], (1,), 0.0, True, {}])'),
    "met": forms("set()"),
    "strung": forms("{} ¦ {n: Bead(n, 1.5) for n in range(len(a))}"),
    "pile": forms("[]"),
    "z": forms("np.int8(100) ¦ np.float32(x) ¦ 1j ¦ np.uint8(3) ¦ True ¦ i"),
}
