"""Turns a kernel's PTX into the listing that the core reads, with every name resolved to a number."""

import re
import struct
from pathlib import Path

from tests.emulator.core import KernelFault

SHARED_START = 1024
SPECIAL = ["_", "%tid.x", "%laneid", "%warpid", "%ntid.x"]
SPECIAL += [f"%{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"]

_TOKEN = re.compile(r"\s*(?:\.loc\s+(\d+)\s+(\d+).*|([{}])|([\w$]+:)(?!:)|([^;]*);)")
_INSTRUCTION = re.compile(r"(?:@ ?(!?)(\S+) )?([\w.:]+)(.*)")
_OPERAND = re.compile(r"\[[^]]*]|\{[^}]*}|[^,\s][^,]*")


def parameter_names(ptx):
    return re.findall(r"\.param [^,)]*?(\w+_param_\d+)", ptx[ptx.index(".entry") :])


def assemble(ptx, parameters):
    """`parameters` gives each one's address. An operand is a register's number, or ~n for constant n."""
    unused = re.findall(r"^\.global [^=;]*?(\w+)\[", ptx, re.M)  # such as the text of assertions
    unused += re.findall(r"\b(?:__local_depot|param)\d+", ptx)
    names = _Names(dict.fromkeys(unused, 0) | parameters | {"global_smem": SHARED_START})
    instructions = []
    for scopes, line, text in _statements(ptx):
        if text.endswith(":"):
            label = scopes[0], text[:-1]
            names.labels[label] = [len(instructions)]
        elif text.startswith(".branchtargets"):
            names.labels[label] = re.findall(r"[\w$]+", text)[1:]
        elif text.startswith(".reg"):
            for name in re.findall(r"[ ,]([%\w$]+(?:<\d+>)?)", text):
                names.declared.add((scopes[0], re.sub(r"<\d+>", "<>", name)))
        elif not text.startswith("."):
            instructions.append((scopes, line, text))
    lines = [_encode(names, *instruction) for instruction in instructions]
    lines.insert(0, [len(names.registers), len(names.constants), *names.constants])
    return "\n".join(" ".join(map(str, words)) for words in lines)


class _Names:
    def __init__(self, symbols):
        self.symbols, self.declared, self.labels, self.constants = symbols, set(), {}, {}
        self.registers = {name: number for number, name in enumerate(SPECIAL)}

    def constant(self, value):
        return [~self.constants.setdefault(value, len(self.constants))]

    def resolve(self, name, scopes):
        for scope in scopes:
            if (scope, name) in self.declared or (scope, name.rstrip("0123456789") + "<>") in self.declared:
                return [self.registers.setdefault((scope, name), len(self.registers))]
            if targets := self.labels.get((scope, name)):
                return [t if isinstance(t, int) else self.resolve(t, scopes)[0] for t in targets]
        name = name.replace("clusterid", "ctaid")
        if name in SPECIAL:
            return [self.registers[name]]
        if name in self.symbols:
            return self.constant(self.symbols[name])
        if not re.match(r"-?\d", name):
            raise KernelFault(f"the operand {name} is not emulated")
        return self.constant(_number(name))


def _encode(names, scopes, line, text):
    negated, guard, opcode, rest = _INSTRUCTION.fullmatch(text).groups()
    operands = [] if opcode.startswith("call") else _OPERAND.findall(rest)
    words = [line, opcode, names.resolve(guard, scopes)[0] if guard else 0, int(bool(negated)), len(operands)]
    for operand in operands:
        numbers = [n for name in re.findall(r"!?-?[%\w$.]+", operand) for n in names.resolve(name, scopes)]
        if operand[0] == "[" and len(numbers) == 1:  # an address always has an offset
            numbers += names.constant(0)
        words += [len(numbers), *numbers]
    return words


def _statements(ptx):
    """(scopes, source line, text) for each label, declaration and instruction of the entry."""
    files = {n: Path(name).name for n, name in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)}
    body = re.sub(r"//.*", "", ptx[ptx.index("{", ptx.index(".entry")) :])
    scopes, opened, line, at = (), 0, "?", 0
    while scopes or not opened:
        match = _TOKEN.match(body, at)
        at = match.end()
        if match[1]:
            line = f"{files[match[1]]}:{match[2]}"
        elif match[3]:
            opened += 1
            scopes = (opened, *scopes) if match[3] == "{" else scopes[1:]
        elif text := match[4] or " ".join(match[5].split()):
            yield scopes, line, text


def _number(text):
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    if "." in text:
        return struct.unpack("I", struct.pack("f", float(text)))[0]
    return int(text.rstrip("U"), 0) % 2**64
