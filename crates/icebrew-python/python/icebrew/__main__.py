"""The `icebrew` command."""

import signal
import sys

from icebrew import _native


def main() -> None:
    # Python's own handler would wait until the command returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["icebrew", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
