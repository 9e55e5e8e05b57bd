from htc_gym.cli import main

main(prog_name="htc-gym")
