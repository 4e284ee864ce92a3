from prepfold.cli import main

main(prog_name="prepfold")
