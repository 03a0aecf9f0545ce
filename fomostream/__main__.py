from fomostream.cli import main

main(prog_name="fomostream")
