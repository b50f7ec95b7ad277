"""Themes for what lies round a computation: which object is which, when each dies, who looks on."""

from .grammar import blocks, forms

SURROUNDINGS = {
    "identities": {
        "reading": forms("""
            level ¦ level ¦ other ¦ FILL ¦ NAN ¦ np.nan ¦ math.inf ¦ <X> ¦ (<reading> * 1.0) ¦ H
            float(<reading>) ¦ (<reading> if <test> else <reading>) ¦ max(<reading>, <reading>)
            (levels[-1] if levels else other) ¦ <place>[<I> % 2] ¦ float("nan") ¦ opaque(<reading>)
            min(levels, default=FILL) ¦ <P>.x
        """),
        "place": forms("""
            spot ¦ spot ¦ near ¦ spots[<I> % len(spots)] ¦ SPOTS[<I> % 3] ¦ (<reading>, <reading>)
            (<place> if <test> else <place>) ¦ tuple(<place>) ¦ min(spots) ¦ opaque(<place>)
        """),
        "test": forms("""
            <reading> is <reading> ¦ <reading> is not FILL ¦ <place> is <place> ¦ <I> is <I>
            <reading> in levels ¦ <place> in spots ¦ <place> == <place> ¦ <reading> in store
            id(spot) == id(near) ¦ id(level) == id(other) ¦ levels == list(levels)
        """),
        "int": forms("levels.count(<reading>) ¦ len(set(levels)) ¦ len({*map(id, spots)})"),
        "statement": forms("""
            level = <reading> ¦ other = <reading> ¦ levels.append(<reading>) ¦ spot = <place>
            near = <place> ¦ spots = spots[-3:] + [<place>] ¦ spots = sorted(spots) ¦ H = <reading>
            store[<reading>] = 1 ¦ levels = [<reading>] * <small> ¦ LOG.append(bool(<test>))
            <P>.x = <reading> ¦ level, other = <place> ¦ LOG.append(<place>)
        """)
        + blocks("""
            for spot in spots[:4]:
                <loop>

            for level in levels[:4]:
                <loop>
        """),
        "result": forms("<reading> ¦ <place> ¦ levels ¦ spots"),
    },
    "instances": {
        "member": forms("""
            crowd[<I> % len(crowd)] ¦ crowd[-1] ¦ <P> ¦ Point(<int>, <float>, <A>)
            roster.get(1, p) ¦ min(crowd, key=lambda each: each.n)
        """),
        "int": forms("<member>.n ¦ <member>.bump(<int>) ¦ sum(each.n for each in crowd)"),
        "float": forms("<member>.x ¦ <member>.values[<at>] ¦ <member>.arrow.x"),
        "test": forms("<member> is <member> ¦ <member> in crowd"),
        "statement": forms("""
            crowd = crowd[-3:] + [<member>] ¦ crowd[0] = <member> ¦ roster[<I> % 3] = <member>
            q = <member> ¦ <member>.x += <float> ¦ crowd.sort(key=lambda each: each.n % 3)
            <member>.values = <A> ¦ roster.pop(<I> % 3, None) ¦ len(crowd) > 1 and crowd.pop()
            <member>.arrow = Arrow(<float>, <int>) ¦ <member>.arrow = <member>.arrow
            heapq.heappush(crowd, <member>) ¦ q = heapq.heappop(crowd) if len(crowd) > 1 else p
        """)
        + blocks("""
            for q in crowd[:4]:
                <loop>

            for q in roster.values():
                <loop>
        """),
        "result": forms("crowd ¦ roster ¦ <member>"),
    },
    "links": {
        "link": forms("""
            head ¦ head ¦ tail ¦ KEPT[<I> % len(KEPT)] ¦ (<link>.next or tail) ¦ copy.copy(<link>)
            Link(<int>, <float>) ¦ Link(<int>, <float>, <link>) ¦ Heavy(<I>, <X>, head)
            index.get(f"k{<I> % 3}", head) ¦ copy.deepcopy(tail) ¦ max(KEPT, key=Link.weight)
        """),
        "int": forms("<link>.n ¦ <link>.weight() ¦ <link>.rule(<I>) ¦ len(index)"),
        "float": forms("<link>.x"),
        "test": forms("<link>.next is None ¦ <link> is <link> ¦ isinstance(<link>, Heavy)"),
        "statement": forms("""
            head = <link> ¦ tail = <link> ¦ <link>.next = <link> ¦ <link>.next = None
            <link>.n += <int> ¦ <link>.x = <float> ¦ <link>.x = <int> ¦ KEPT[-1] = <link>
            <link>.rule = lambda n, j=<I>: n + j ¦ index[f"k{<I> % 3}"] = <link> ¦ KEPT.reverse()
            KEPT[:1] = [<link>] ¦ KEPT.insert(<I> % 3, <link>) or KEPT.remove(KEPT[<I> % 2])
            KEPT.sort(key=lambda each: each.weight()) ¦ LOG.append(outline(head, tail, *KEPT))
            index.pop("k" + str(<I> % 3), None) ¦ head.next, tail = tail, head.next or head
        """)
        + blocks("""
            <counter>, tail = 0, <link>
            while tail.next is not None and <counter> < 4:
                <counter>, tail = <counter> + 1, tail.next
                <loop>

            for tail in KEPT[:3]:
                <loop>
        """),
        "result": forms("outline(head, tail, *KEPT) ¦ outline(*index.values()) ¦ list(index)"),
    },
    "lifetimes": {
        "mortal": forms("""
            Lease(<I> % 9) ¦ Lease(<I> % 9) ¦ lease ¦ spare ¦ None ¦ Holder(<mortal>) ¦ [<mortal>]
            (<mortal>, <I>) ¦ holder.held ¦ watched(Holder()) ¦ watched(<A> * 2)
            watched(a + 1)[1:] ¦ (leases.pop() if leases else None) ¦ rented.get(<I> % 2)
        """),
        "int": forms("int(TABLE[0]) ¦ len(LOG) ¦ last_use(<mortal>, <I>)"),
        "test": forms("probe() is None ¦ TABLE[0] > 2"),
        "statement": forms("""
            lease = <mortal> ¦ lease = <mortal> ¦ spare = <mortal> ¦ unread = <mortal> ¦ <mortal>
            holder.held = Lease(<I> % 9) ¦ holder.held = None ¦ leases.append(Lease(<I> % 9))
            leases.clear() ¦ del leases[:1] ¦ rented[<I> % 2] = Lease(7) ¦ LOG.append(int(TABLE[0]))
            holder = Holder(<mortal>) ¦ probe = weakref.ref(unread := Holder())
            TABLE[2] += TABLE[0] ¦ probe = weakref.ref(c := <A> * 2) ¦ c = <A> + 1 ¦ unread = None
        """)
        + blocks("""
            del lease
            LOG.append(int(TABLE[0]))
            lease = None

            for unread in leases[:3]:
                <loop>
        """),
    },
    "frames": {
        "name": forms('"i" ¦ "j" ¦ "x" ¦ "y" ¦ "unread" ¦ "unread" ¦ "n1" ¦ "c" ¦ "ys"'),
        "statement": forms("""
            LOG.append(repr(peek(<name>))) ¦ LOG.append(repr(relay(<name>))) ¦ unread = <int>
            unread = <float> ¦ unread = <A> * 2 ¦ unread = [<I>] ¦ c = <A> + 1 ¦ ys.append(<I>)
            peek("ys").append(<I>) ¦ ys = [<I>] ¦ LOG.append(ys[:]) ¦ opaque(<I>)
        """)
        + blocks("""
            if <test>:
                LOG.append(repr(peek(<name>)))
        """),
    },
}

# The evaluator holds every value until it returns, and has no frames to show.
ONLY_NATIVE = "lifetimes", "frames"
