"""What `test_differential.py` is made of.

arguments/     for each public name, a function that draws its arguments
calls.py       passes them by position or keyword, leaves some out and spoils others
outcomes.py    what a call gave, and whether two calls gave the same
tolerances.py  how far rounding may move each op's result, and why
server.py      runs MLX in a process of its own, since bad arguments can kill it
allowances.py  the differences that docs/from-mlx.md admits
"""
