"""The intermediate representation: typed SSA with block parameters and deoptimisation exits.

Read `pijit.ir.graph` for its structure, `pijit.ir.text` for how it is printed, and
`pijit.ir.ops.table` for what is known of each op. `pijit.ir.evaluator` is its meaning.
"""
