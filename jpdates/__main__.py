from jpdates.cli import main

main(prog_name="jpdates")
