from guardian.commands.main import main

main()
