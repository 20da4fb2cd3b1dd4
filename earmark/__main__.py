"""The entry point of `python -m earmark`."""

from earmark.cli.main import main

raise SystemExit(main())
