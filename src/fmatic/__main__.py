"""`python -m fmatic` is the `fmatic` command."""

import sys

from fmatic.cli.main import main

sys.exit(main())
