import sys

if sys.argv[1:]:
    from .process.attached import run_attached

    run_attached(sys.argv[1], sys.argv[2:])

from .process.supervisor import main

main()
