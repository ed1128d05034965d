from sharewood.cli import main

main(prog_name="sharewood")
