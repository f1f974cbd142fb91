from mdsformat.cli.main import main

main(prog_name="mdsformat")
