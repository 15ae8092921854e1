from bench.cli import main

main(prog_name="dcase-bench")
