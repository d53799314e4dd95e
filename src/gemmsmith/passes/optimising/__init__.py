"""The passes of `opt` that change what runs, one to a file, each with a row in `pipeline`.

They assume physical registers, leave frozen blocks alone and keep every result bit for bit.
`forwarding`, `operands` and `recount` are no passes, but edits that several of them make.
"""
