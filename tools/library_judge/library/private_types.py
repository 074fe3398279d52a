"""Makes the 950's bitcode readable by stock LLVM.

Its type table has records that only Huawei's LLVM knows, for the 8-bit floats. The library only moves
such values, so each becomes `i8`. The table is a block of LLVM's bitstream format. Its length is in its
header and the file holds offsets to later blocks, so the new table must be exactly as long as the old one.
"""

from __future__ import annotations

from collections.abc import Iterator

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = range(4)
_LITERAL, _FIXED, _VARIABLE, _ARRAY, _CHAR6 = range(5)
_MODULE_BLOCK, _TYPE_BLOCK = 8, 17
_INTEGER, _STRUCT_NAME, _FIRST_PRIVATE = 7, 19, 26

Abbreviation = list[tuple[int, int]]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 32  # past the magic number

    def fixed(self, width: int) -> int:
        word = int.from_bytes(self.data[self.at >> 3 : (self.at + width + 7) >> 3], "little")
        value = word >> (self.at & 7) & ((1 << width) - 1)
        self.at += width
        return value

    def variable(self, width: int) -> int:
        value, shift, more = 0, 0, 1 << width - 1
        while (chunk := self.fixed(width)) & more:
            value |= (chunk ^ more) << shift
            shift += width - 1
        return value | chunk << shift

    def enter(self, wanted: int, width: int) -> int:
        """Skip to the inside of the next block with this id. Returns the width of its entries' ids."""
        while True:
            entry = self.fixed(width)
            if entry != _ENTER_BLOCK:
                self._abbreviation() if entry == _DEFINE_ABBREVIATION else self._record(entry, [])
                continue
            block, inner_width = self.variable(8), self.variable(4)
            self.at += -self.at % 32
            words = self.fixed(32)
            if block == wanted:
                return inner_width
            self.at += 32 * words

    def entries(self, width: int) -> Iterator[tuple[int, list[int]]]:
        """Where each entry of a block starts, with its code and operands if it is a record."""
        abbreviations: list[Abbreviation] = []
        while (entry := self.fixed(width)) != _END_BLOCK:
            start = self.at - width
            if entry == _DEFINE_ABBREVIATION:
                abbreviations.append(self._abbreviation())
                yield start, []
            else:
                yield start, self._record(entry, abbreviations)

    def _abbreviation(self) -> Abbreviation:
        operands = []
        for _ in range(self.variable(5)):
            if self.fixed(1):
                operands.append((_LITERAL, self.variable(8)))
            else:
                encoding = self.fixed(3)
                operands.append((encoding, self.variable(5) if encoding in (_FIXED, _VARIABLE) else 0))
        return operands

    def _record(self, entry: int, abbreviations: list[Abbreviation]) -> list[int]:
        if entry == _PLAIN_RECORD:
            return [self.variable(6), *(self.variable(6) for _ in range(self.variable(6)))]
        record, operands = [], iter(abbreviations[entry - 4])
        for encoding, size in operands:
            if encoding == _ARRAY:
                element = next(operands)
                record += [self._operand(*element) for _ in range(self.variable(6))]
            else:
                record.append(self._operand(encoding, size))
        return record

    def _operand(self, encoding: int, size: int) -> int:
        if encoding == _LITERAL:
            return size
        return self.variable(size) if encoding == _VARIABLE else self.fixed(6 if encoding == _CHAR6 else size)


def with_stock_types(bitcode: bytes) -> bytes:
    reader = _Reader(bitcode)
    width = reader.enter(_TYPE_BLOCK, reader.enter(_MODULE_BLOCK, 2))
    first = reader.at
    old = int.from_bytes(bitcode[first >> 3 :], "little")
    table = size = room = 0
    entries = [(start, reader.at, record) for start, record in reader.entries(width)]
    private = sum(record[0] >= _FIRST_PRIVATE for *_, record in entries if record)
    if not private:
        return bitcode
    old &= (1 << reader.at - first) - 1

    def append(value: int, bits: int) -> None:
        nonlocal table, size
        table, size = table | value << size, size + bits

    def append_record(code: int, *operands: int) -> None:
        append(_PLAIN_RECORD, width)
        for value in (code, len(operands), *operands):
            append(value, 6)

    # `i8` takes more bits than a private type. Structs' names pay for them: a struct needs none.
    for start, end, record in entries:
        if record and record[0] >= _FIRST_PRIVATE:
            append_record(_INTEGER, 8)
        elif record and record[0] == _STRUCT_NAME and room < 64 * private:
            room += end - start
        else:
            append(old >> start - first & (1 << end - start) - 1, end - start)
    # Empty names fill what is left, to within the padding of the block's last word.
    words = -(-(reader.at - first) // 32)
    while size + width <= 32 * (words - 1):
        append_record(_STRUCT_NAME)
    return bitcode[: first >> 3] + table.to_bytes(4 * words, "little") + bitcode[(first >> 3) + 4 * words :]
