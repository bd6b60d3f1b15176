from streetrisk.cli.main import main

main()
