from tokshard.cli.main import main

main()
