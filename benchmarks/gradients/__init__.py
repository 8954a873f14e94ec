"""Programs to differentiate: in gpukern, with adjoints by hand, in Warp and in Taichi.

`problems.py` has each program's inputs, and the program in NumPy. The loss is always the sum of the
output times fixed weights. Each version is a module with `start()`, `read(array)` and
`bind(name, problem)`. That returns a function for the loss, and one for the loss and its gradients.
"""
