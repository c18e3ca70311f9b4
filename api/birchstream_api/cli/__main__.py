import sys

from birchstream_api.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
