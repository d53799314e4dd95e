"""Which tile, and which range of K, is this workgroup's? `order` says where each tile lies."""
