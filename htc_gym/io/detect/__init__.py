"""Every guess about a file. A guess is made only where one reading fits. Otherwise `readings` asks the user."""
