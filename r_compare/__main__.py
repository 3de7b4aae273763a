from r_compare.cli import main

main()
