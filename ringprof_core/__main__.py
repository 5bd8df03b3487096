import sys

from ringprof_core.cli import main

sys.exit(main())
