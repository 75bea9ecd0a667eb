from murmur_cli.app import main

main()
