"""The heavy stages in torch, for many keys at once. Only `dispatch` and `passes` can be imported without torch."""
