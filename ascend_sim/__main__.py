import sys

from ascend_sim.cli import main

sys.exit(main())
