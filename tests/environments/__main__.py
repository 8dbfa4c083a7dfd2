"""Build an environment if need be, and print the folder of its programs."""

import argparse

from . import BY_NAME

parser = argparse.ArgumentParser(prog="python -m environments", description=__doc__)
parser.add_argument("name", choices=BY_NAME)
print(BY_NAME[parser.parse_args().name].bin)
