"""The stand-in toolkit's programs, chosen by the name that this script is called by. It needs only Python.

`hivmc` gets calls into Huawei's op library, which the simulator cannot run. So each of Huawei's real
programs stands behind a wrapper, which copies the module's text into an attribute of the module. That
attribute survives the lowering, and `hivmc` puts the text in the "binary", beside the signatures that
it was really given.
"""

import json
import os
import re
import sys
import zlib

MAGIC = b"Not a device binary: made by the stand-in for hivmc.\n"
_SOURCE = "standin.source"


def main(folder, vendor_programs):
    name, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
    if name.startswith("hivmc"):
        sys.exit(hivmc(folder, arguments))
    program = os.path.join(vendor_programs, name)
    os.execv(program, [program, *(_marked(each, folder) for each in arguments[:1]), *arguments[1:]])


def _marked(argument, folder):
    """The input, or a copy of it that holds its own text."""
    if not os.path.isfile(argument):
        return argument
    with open(argument, encoding="utf-8") as file:
        text = file.read()
    if _SOURCE in text:
        return argument
    mark = f'{_SOURCE} = "{zlib.compress(text.encode()).hex()}"'
    text, count = re.subn(r"^module attributes \{", rf"\g<0>{mark}, ", text, count=1, flags=re.MULTILINE)
    if not count:
        text = re.sub(r"^module \{", f"module attributes {{{mark}}} {{", text, count=1, flags=re.MULTILINE)
    copy = os.path.join(folder, "inputs", str(os.getpid()), os.path.basename(argument))
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    with open(copy, "w", encoding="utf-8") as file:
        file.write(text)
    return copy


def hivmc(folder, arguments):
    with open(os.path.join(folder, "hivmc.json"), encoding="utf-8") as file:
        settings = json.load(file)
    if "--version" in arguments:
        print(f"hivmc {settings['version']} (000000 2026-01-01)\nA stand-in, which makes no device code.")
        return 0
    with open(os.path.join(folder, "hivmc.log"), "a", encoding="utf-8") as log:
        print(json.dumps(arguments), file=log)
    with open(arguments[0], encoding="utf-8") as file:
        text = file.read()
    source = re.search(rf'{_SOURCE} = "(\w+)"', text)
    if source is None:
        return "error: the stand-in for hivmc needs text that its own bishengir-opt has lowered"
    binary = {
        "source": zlib.decompress(bytes.fromhex(source[1])).decode(),
        "entries": re.findall(r"^ *(func\.func @.*\bhacc\.entry\b.*) \{$", text, re.MULTILINE),
        "cores": int(re.search(r'"AI_CORE_COUNT", (\d+)', text)[1]),
        "architecture": re.search(r'"ARCH", "([^"]+)"|$', text)[1],
        "static_bare_pointers": not any("enable-static-bare-ptr=false" in each for each in arguments),
    }
    content = MAGIC + json.dumps(binary).encode()
    failure = settings["failure"]
    if failure in (None, "truncated"):
        output = arguments[arguments.index("-o") + 1].removesuffix(".o") + ".o"
        with open(output, "wb") as file:
            file.write(content[: len(content) // 2] if failure else content)
    if failure == "crash":
        os.kill(os.getpid(), 9)
    return "error: the test asked hivmc to fail" if failure in ("error", "truncated") else 0
