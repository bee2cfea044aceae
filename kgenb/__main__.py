"""`python -m kgenb`, which is how a cluster job finds the right environment."""

from kgenb.cli.main import run_program

raise SystemExit(run_program())
