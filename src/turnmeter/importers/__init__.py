"""The logs that agents keep of themselves, played back through a recorder.

To add a program, write a module that ends in a `Format`, and give it a place in `folders.FORMATS`.
"""
