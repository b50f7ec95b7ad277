"""A theme of instances that are born in the function, and that Python sees only at its end."""

from .grammar import blocks, forms

STRUCTS = {
    "structs": {
        "B": forms("bead ¦ bead ¦ twin ¦ beads[-1] ¦ beads[<I> % len(beads)] ¦ beads[0]"),
        "bead": forms("""
            <B> ¦ <B> ¦ Bead(<int>, <float>) ¦ Bead(<I>, 0.5, <B>) ¦ Knot(<int>, <B>) ¦ (<B> + <B>)
            (<B>.next or <B>) ¦ strung.get(<I> % 4, <B>) ¦ copy.copy(<B>) ¦ <B>.last(<small>)
            min(beads) ¦ max(beads, key=lambda each: each.n % 3) ¦ strung.pop(<I> % 4, <B>)
        """),
        "int": forms("""
            <B>.n ¦ <B>.n ¦ <bead>.weight() ¦ <B>.rule(<int> % 9) ¦ len(<B>.kids) ¦ <B>.next.n
            <B>.size(<small>) ¦ len(strung) ¦ beads.count(<B>) ¦ (<B>.mark or 3) ¦ <B>.pair[0]
            sum(each.n % 9 for each in <B>.kids) ¦ sum(strung) ¦ getattr(<B>, "late", 2) ¦ <B>.late
            scores.get(<B>, 1) ¦ len(met) ¦ scores.pop(<B>, 0) ¦ scores[<B>] ¦ sum(scores.values())
        """),
        "float": forms("<B>.x ¦ <bead>.x ¦ <B>.pair[1]"),
        "test": forms("""
            <B> is <B> ¦ <B>.next is None ¦ <B>.next is <B> ¦ <B> in beads ¦ <B> < <B> ¦ <B>.kids
            isinstance(<B>, Knot) ¦ <B>.mark is None ¦ <I> % 4 in strung ¦ <B>.label == "odd"
            (<I> % 2, <B>) < (1, <B>) ¦ hasattr(<B>, "values") ¦ <B> in met ¦ <B>.next in scores
            hasattr(<B>, "later") ¦ getattr(<B>, "later", None) is None
        """),
        "statement": forms("""
            <B>.n = <int> ¦ <B>.n += <small> ¦ <B>.x = <float> ¦ <B>.x <sum>= <float>
            twin = <bead> ¦ bead = <bead> ¦ <B>.next = <bead> ¦ <B>.next = <bead> ¦ <B>.next = None
            beads.append(<bead>) ¦ beads[<I> % len(beads)] = <bead> ¦ <B>.kids.append(<bead>)
            <B>.kids = <B>.kids ¦ <B>.kids = [<bead>] ¦ <B>.mark = <int> if <test> else None
            <B>.rule = stepper(<int> % 5) ¦ <B>.rule = <B>.rule ¦ <B>.pair = <int>, <float>
            <B>.label = "odd" ¦ strung[<int> % 4] = <bead> ¦ strung[<int> % 4] = <bead>
            del strung[<I> % 4] ¦ heapq.heappush(pile, (<int> % 3, <bead>)) ¦ beads.reverse()
            bead = heapq.heappop(pile)[1] if pile else bead ¦ beads.sort(key=lambda b: b.n % 4)
            bead = grafted(bead, <int> % 7, 3) ¦ beads = beads[::2] ¦ beads += [<bead>, <bead>]
            beads.append(Spool(<I>, <array>)) ¦ <B>.wind(<float>) ¦ <B>.rule = lambda n: n + <I> % 3
            <B>.late = <int> ¦ <B>.later = <float> if <test> else None ¦ <B>.latest = <bead>
            scores[<bead>] = <int> ¦ scores[<B>] = scores.get(<B>, 0) + 1 ¦ met.add(<bead>)
            <B>.log = LOG ¦ <B>.word = str(<int>)
        """)
        + blocks("""
            for bead in beads[:3]:
                <loop>

            for <I>, twin in list(strung.items()):
                <loop>

            for twin, <I> in scores.items():
                twin.n += <I>

            for <I> in strung:
                <B>.n += <I>

            for twin in <B>.chain(3):
                <loop>
        """),
        "result": forms("Harvest(beads, bead) ¦ Harvest(strung, twin, pile) ¦ Harvest(scores)"),
    },
}
