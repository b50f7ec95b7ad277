"""Capture: bytecode to a graph of ValueNodes, lowered into the IR as their facts become known."""
