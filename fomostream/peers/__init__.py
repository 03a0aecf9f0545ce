"""Keys that are machines of one kind: a new one starts from the others, and none may differ from them."""
