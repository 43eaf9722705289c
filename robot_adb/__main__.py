import sys

from robot_adb.cli.main import main

sys.exit(main())
