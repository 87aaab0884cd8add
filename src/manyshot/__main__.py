from manyshot.cli import main

main()
