"""Which tile, and which range of K, is this workgroup's?

`kinds` deals iterations to workgroups, and `order` says where each tile lies in D.
"""
