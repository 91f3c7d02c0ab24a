"""The scheduling rules, as pure functions of plain numbers.

The simulator compiles these very functions, and a serving engine can call them as they are. So they
import nothing heavy, allocate nothing, and never see a request's true output length.
"""
