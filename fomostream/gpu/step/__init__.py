"""The step in torch, for many keys at once. It is the definition, and each file has the name of its compiled twin.

A tick takes at most one record of each key. It has no branch on a value, so that a CUDA graph can stand for it: all is
worked out for every key, and a mask says where it is kept.

Shapes: k keys, d columns, K statistics. What a key has one of is (k, 1), so that it broadcasts over the columns.
The rest, from `slab` to `passes`, keeps blocks on a device. Importing `passes` does not import torch.
"""
