"""CPython's bytecode in a form that is the same for every version, and analyses of it."""
