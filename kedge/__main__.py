"""`python -m kedge`, which is how `kedge up` starts its children."""

from kedge.cli import main

main(prog_name="kedge")
