"""The sanitizer: interprets the front end's IR with NumPy, and reports what a GPU would not.

It uses no pass, so it is also a second opinion on the compiler.
"""
