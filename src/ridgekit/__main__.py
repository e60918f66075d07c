from ridgekit.cli import main

main(prog_name="ridgekit")
