from pudica.lab.cli import main

main()
