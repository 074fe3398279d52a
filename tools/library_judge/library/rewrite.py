"""Turns a library function, with all that it calls, into an LLVM module for the host.

The library's arithmetic and control flow stay as they are. Whatever touches the chip becomes a call of
one hook, `i64 judge_hook(name, count, six words)`: the `llvm.hivm.*` instructions, and scalar loads and
stores in the chip's address spaces. A pointer into those spaces is then only a number, never followed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

HOOK_WORDS = 6
RESULT_BYTES = 256
"""The room for each result of an instruction that returns registers."""

_FLOAT_WORDS = {"half": "i16", "float": "i32", "double": "i64"}
_TYPE = r"ptr addrspace\(\d+\)|ptr|half|float|double|i\d+|void"
_LOAD = re.compile(rf"= load (?:volatile )?({_TYPE}), (ptr addrspace\((\d+)\)) ([^,\n]+).*")
_STORE = re.compile(rf"  store (?:volatile )?({_TYPE}) ([^,\n]+), (ptr addrspace\((\d+)\)) ([^,\n]+).*")
_DIVISION = re.compile(r"= ([su](?:div|rem)) (?:exact )?(i\d+) ([^,\n]+), (%.+)")
_LINKAGE = re.compile(r"^define (?:(?:linkonce_odr|weak_odr|weak|internal|private|dso_local) )*")
_VARIABLE = re.compile(r"(@\S+) = .*\bglobal (i\d+) (-?\d+)")

# The hook asks for a way out through `judge_stop`, since an exception cannot cross native frames.
# The chip has memory at address 0, and the library reads through null descriptors what it never uses:
# `nowhere` stands for null.
_RUNTIME = """
@judge_stop = external global i64
@way_out = internal global [64 x i64] zeroinitializer, align 16
@nowhere = internal global [64 x i64] zeroinitializer
declare i64 @judge_hook(ptr, i64, i64, i64, i64, i64, i64, i64)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
define internal i64 @hook(ptr %name, i64 %n, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f) {
  %result = call i64 @judge_hook(ptr %name, i64 %n, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f)
  %stop = load volatile i64, ptr @judge_stop
  %go_on = icmp eq i64 %stop, 0
  br i1 %go_on, label %back, label %out
back:
  ret i64 %result
out:
  call void @_longjmp(ptr @way_out, i32 1)
  unreachable
}
"""


class Signature(NamedTuple):
    result: str
    types: list[str]
    names: list[str]


def signature(text: str) -> Signature:
    """Of a `define` or a `declare`."""
    before, after = re.split(r"@[^(]+\(", text.partition("\n")[0], maxsplit=1)
    parameters = [item for item in after[: after.rindex(")")].split(", ") if item not in ("", "...")]
    types = [re.findall(rf"<.*>|{_TYPE}|bfloat", item)[0] for item in parameters]
    result = re.findall(rf"{{.*}}|<.*>|{_TYPE}", before)[-1]
    return Signature(result, types, [item.rpartition("%")[2] for item in parameters])


def host_module(entry: str, closure: Mapping[str, str], symbol: str) -> str:
    """Defines `void symbol(ptr words)`, which calls `entry` with one word for each argument."""
    added: dict[str, str] = {}
    parts = [_RUNTIME]
    for name, text in sorted(closure.items()):  # types first
        # bf16 values are only moved, and as halves they need no helper from a runtime library.
        text = re.sub(r"(?<![\w.%])bfloat\b", "half", text).replace(" 0xR", " 0xH")
        if text.startswith("define"):
            parts.append(_function(text, added))
        elif text.startswith("declare") and (name.startswith("@llvm.hivm.") or not name.startswith("@llvm.")):
            instruction = name.removeprefix("@llvm.hivm.") if "@llvm." in name else f"UNDEFINED {name[1:]}"
            parts.append(_hooked(name.replace("@llvm.", "@"), instruction, *signature(text)[:2]))
        elif variable := _VARIABLE.match(text):
            # Each core has its own copy, so it lives in the hook's address space 0.
            parts.append(f"{name} = internal constant {variable[2]} {variable[3]}")
        else:
            parts.append(re.sub(r"= (?:linkonce_odr|weak_odr|weak) (?:dso_local )?", "= internal ", text))
    for name, text in closure.items():
        if variable := _VARIABLE.match(text):
            parts = [_with_core_variable(part, name, variable[2], added) for part in parts]
    return "\n".join([*parts, *added.values(), _entry(entry, signature(closure[entry]), symbol)])


def _function(text: str, added: dict[str, str]) -> str:
    def load(match: re.Match[str]) -> str:
        type, pointer, space, address = match.groups()
        name = f'@"load {space} {type}"'
        added.setdefault(name, _hooked(name, f"LOAD {space} {_size(type)}", type, [pointer]))
        return f"= call {type} {name}({pointer} {address})"

    def store(match: re.Match[str]) -> str:
        type, value, pointer, space, address = match.groups()
        name = f'@"store {space} {type}"'
        added.setdefault(name, _hooked(name, f"STORE {space} {_size(type)}", "void", [pointer, type]))
        return f"  call void {name}({pointer} {address}, {type} {value})"

    def divide(match: re.Match[str]) -> str:
        op, type, left, right = match.groups()
        added.setdefault("zero", _hooked("@divided_by_zero", "DIVIDE.BY.ZERO", "void", []))
        added.setdefault(f"{op}.{type}", _checked_division(op, type))
        return f"= call {type} @{op}.{type}({type} {left}, {type} {right})"

    text = _LINKAGE.sub("define internal ", text).replace("@llvm.hivm.", "@hivm.")
    text = _DIVISION.sub(divide, _STORE.sub(store, _LOAD.sub(load, text)))
    return re.sub(
        r"^.*\bnull\b.*$",
        lambda line: _without_null(line[0]),
        text.replace("nonnull ", ""),
        flags=re.MULTILINE,
    )


def _without_null(line: str) -> str:
    if re.search(r"= (?:icmp \w+|phi) ptr (?!addrspace)", line):
        return re.sub(r"\bnull\b", "@nowhere", line)
    return re.sub(r"\bptr (?:noundef )?null\b", "ptr @nowhere", line)


def _with_core_variable(text: str, name: str, type: str, added: dict[str, str]) -> str:
    """Reads and writes of a static variable go to the hook. A read passes the starting value."""
    getter, setter = f'@"get {name[1:]}"', f'@"set {name[1:]}"'
    added.setdefault(getter, _hooked(getter, f"GET.STATIC {name[1:]}", type, [type]))
    added.setdefault(setter, _hooked(setter, f"SET.STATIC {name[1:]}", "void", [type]))
    text = re.sub(
        rf"  %(\S+) = load {type}, ptr {re.escape(name)}\b.*",
        rf"  %start.\1 = load {type}, ptr {name}\n  %\1 = call {type} {getter}({type} %start.\1)",
        text,
    )
    return re.sub(rf"store ({type} \S+), ptr {re.escape(name)}\b.*", rf"call void {setter}(\1)", text)


def _checked_division(op: str, type: str) -> str:
    """The host would trap."""
    return f"""define internal {type} @{op}.{type}({type} %a, {type} %b) {{
  %is_zero = icmp eq {type} %b, 0
  br i1 %is_zero, label %zero, label %fine
zero:
  call void @divided_by_zero()
  ret {type} 0
fine:
  %result = {op} {type} %a, %b
  ret {type} %result
}}"""


def _hooked(name: str, instruction: str, result: str, types: list[str]) -> str:
    """A function that passes its arguments to the hook as words."""
    label = '@"name of ' + name[1:].strip('"') + '"'
    parameters = ", ".join(f"{type} %p{i}" for i, type in enumerate(types))
    lines = [
        f'{label} = private constant [{len(instruction) + 1} x i8] c"{instruction}\\00"',
        f"define internal {result} {name}({parameters}) {{",
    ]
    parts = result.strip("{ }").split(", ") if result[0] in "{<" else []
    if parts:
        lines.append(f"%results = alloca [{len(parts) * RESULT_BYTES} x i8], align {RESULT_BYTES}")
    operands = [("ptr", "%results")] * bool(parts) + [(type, f"%p{i}") for i, type in enumerate(types)]
    words = [f"%w{i}" for i in range(min(len(operands), HOOK_WORDS))]
    for word, operand in zip(words, operands, strict=False):
        lines += _to_word(word, *operand)
    passed = _joined("i64", [str(len(words)), *words, *["0"] * (HOOK_WORDS - len(words))])
    lines.append(f"%word = call i64 @hook(ptr {label}, {passed})")
    if result == "void":
        return "\n".join([*lines, "ret void", "}"])
    lines += _from_results(result, parts) if parts else _from_word("%result", result, "%word")
    return "\n".join([*lines, f"ret {result} %result", "}"])


def _from_results(result: str, parts: list[str]) -> list[str]:
    if result.startswith("<"):
        return [f"%result = load {result}, ptr %results"]
    lines, so_far = [], "poison"
    for i, part in enumerate(parts):
        lines += [
            f"%at{i} = getelementptr i8, ptr %results, i64 {i * RESULT_BYTES}",
            f"%r{i} = load {part}, ptr %at{i}",
        ]
        name = "%result" if i == len(parts) - 1 else f"%first{i}"
        lines.append(f"{name} = insertvalue {result} {so_far}, {part} %r{i}, {i}")
        so_far = name
    return lines


def _entry(entry: str, callee: Signature, symbol: str) -> str:
    lines, arguments = [f"define void @{symbol}(ptr %words) {{"], []
    for i, type in enumerate(name.replace("bfloat", "half") for name in callee.types):
        lines += [f"%at{i} = getelementptr i64, ptr %words, i64 {i}", f"%w{i} = load i64, ptr %at{i}"]
        lines += _from_word(f"%p{i}", type, f"%w{i}")
        arguments.append(f"{type} %p{i}")
    return "\n".join(
        [
            *lines,
            "%left = call i32 @_setjmp(ptr @way_out) returns_twice",
            "%first = icmp eq i32 %left, 0",
            "br i1 %first, label %run, label %done",
            f"run:\ncall void {entry}({', '.join(arguments)})\nbr label %done",
            "done:\nret void\n}",
        ]
    )


def _to_word(word: str, type: str, value: str) -> list[str]:
    if type.startswith("<"):
        return [
            f"{word}.at = alloca {type}",
            f"store {type} {value}, ptr {word}.at",
            *_to_word(word, "ptr", f"{word}.at"),
        ]
    if type.startswith("ptr"):
        return [f"{word} = ptrtoint {type} {value} to i64"]
    bits = _FLOAT_WORDS.get(type, type)
    widen = "bitcast" if bits == "i64" else "zext"
    return [f"{word}.bits = bitcast {type} {value} to {bits}", f"{word} = {widen} {bits} {word}.bits to i64"]


def _from_word(value: str, type: str, word: str) -> list[str]:
    if type.startswith("ptr"):
        return [f"{value} = inttoptr i64 {word} to {type}"]
    bits = _FLOAT_WORDS.get(type, type)
    narrow = "bitcast" if bits == "i64" else "trunc"
    return [
        f"{value}.bits = {narrow} i64 {word} to {bits}",
        f"{value} = bitcast {bits} {value}.bits to {type}",
    ]


def _size(type: str) -> int:
    return 8 if type.startswith("ptr") else -(-int(_FLOAT_WORDS.get(type, type)[1:]) // 8)


def _joined(type: str, values: Iterable[str]) -> str:
    return ", ".join(f"{type} {value}" for value in values)
