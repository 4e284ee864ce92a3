"""The parts of a Python runner. prepfold does not import them: runners/python.py joins them into one file.

These, and the package's modules that go into that file, run on a board. So they keep to Python 3.8, import of prepfold
only one another, and share one namespace. They have no dataclass, which fails in a module that is loaded by its path.
"""
