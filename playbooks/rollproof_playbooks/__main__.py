from rollproof_playbooks.cli.program import main

main()
