"""Sharding: from one graph and the splits of its inputs to the graphs and exchanges of shards.

1. Partial evaluation follows the graph's control flow for one call, and gives straight-line nodes.
2. On the way, writes to arrays become new values.
3. Each op's signature carries the splits of its operands to its result.
4. The nodes may be cut into pipeline stages of similar cost.
5. SPMD lowering writes a segment: the IR that every shard runs between two exchanges.
6. The plan makes tasks of the segments and exchanges, which a driver performs.
"""
