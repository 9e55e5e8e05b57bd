"""Every guess about a file. A guess is made only where one reading fits. Otherwise `readings` asks the user.

A reading is one way to interpret a file, such as a choice of its header row or of its label columns.
"""
