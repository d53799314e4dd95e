"""Assembly text in and out, and LLVM.

Reading anyone's file    parser (start here), over lines, macros, expressions, operands and
                         metadata_reader; functions makes programs of what it finds
Writing that file again  listing, which keeps each line that no pass changed; diff
Writing generated code   printer
Both kinds of writing    syntax, descriptor, metadata
LLVM                     llvm assembles what growth and runaway let through; validate places its
                         errors in the parsed file
"""
