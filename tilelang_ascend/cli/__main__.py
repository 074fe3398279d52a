import sys

from tilelang_ascend.cli import main

sys.exit(main())
