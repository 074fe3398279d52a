"""Follows lanes that hold a value, but not one that the author can mean to use.

They begin at ops that our compiler marks: the zeros that stand in for what a clipped load leaves out
(`tile.filler`), and an integer quotient by zero (`tile.divisor`). Text without marks pays nothing.

    tags          what a lane can be, where the tags are kept, and the findings
    rules         the tags of a result, from the tags and values of its operands
    execution     one run of an instruction, as a rule sees it
    instructions  the rules for each tile instruction
    registers     the same inside a vector function
    scalars       the same for scalar code
    translator    adds them to the generated code
"""
