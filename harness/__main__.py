from .process.supervisor import main

main()
