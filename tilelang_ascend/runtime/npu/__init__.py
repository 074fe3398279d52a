"""Launches on a card. Only a stand-in for Huawei's runtime has run this code.

`entry` and `toolkit` make a kernel's binary. `launcher`, with `tensors` and `driver` below it, launches one.
An exported wheel carries a copy of `exported` and of all that it imports, so those import little.
"""
