from sharewood.cli import main

main()
