from gpu_ledger.cli.main import main

raise SystemExit(main())
