from popinfer.cli.app import main

main()
