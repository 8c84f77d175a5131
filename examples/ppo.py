"""The same as `python -m torchrl_warp train`. torchrl_warp/learn has the algorithm."""

import sys

from torchrl_warp.__main__ import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
