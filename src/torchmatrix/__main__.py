from torchmatrix.cli import main

raise SystemExit(main())
