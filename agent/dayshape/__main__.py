from dayshape.cli.main import main

main()
