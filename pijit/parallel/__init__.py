"""Sharding: from one graph and the splits of its inputs to the graphs and exchanges of shards.

unrolling   follows a graph's control flow for one call, and gives straight-line nodes
memory      turns writes into new values
nodes       carries splits from operands to results, as `signatures` says of each op
stages      cuts the nodes into consecutive parts of similar cost
stretches   writes the IR that one shard runs between two exchanges
plans       makes the tasks, whose `work` a driver performs
"""
