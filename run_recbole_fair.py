"""`python run_recbole_fair.py ARGS` is `recbole-fair run ARGS`."""

import sys

from recbole_fair.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
