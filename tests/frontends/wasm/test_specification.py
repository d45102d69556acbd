"""Runs the specification's own scripts, which are kept outside the repository."""

import json
import subprocess

import numpy as np
import pytest

import fmatic as fm
from tests.harness.needs import outside_data, require_module, require_tool

require_module("wasmtime")
SCRIPTS = sorted(outside_data("wasm").glob("*.wast"))

QUIET_NAN = {"f32": 0x7FC0_0000, "f64": 0x7FF8_0000_0000_0000}


def lanes_of(value):
    """The lanes' type, and the text of each."""
    if value["type"] == "v128":
        return value["lane_type"], value["value"]
    return value["type"], [value["value"]]


def argument(value):
    type, lanes = lanes_of(value)
    bits = np.array([int(lane) for lane in lanes], f"u{int(type[1:]) // 8}")
    if value["type"] == "v128":
        return bits.tobytes()
    return bits.view(f"f{bits.itemsize}")[0] if type in QUIET_NAN else int(bits[0])


def matches(result, expected):
    if expected["type"] == "either":
        return any(matches(result, choice) for choice in expected["values"])
    type, lanes = lanes_of(expected)
    size = int(type[1:]) // 8
    data = result if expected["type"] == "v128" else np.array(result, f"{type[0]}{size}").tobytes()
    found = np.frombuffer(data, f"u{size}").tolist()
    return all(lane_matches(type, *pair) for pair in zip(found, lanes, strict=True))


def lane_matches(type, bits, text):
    if text == "nan:canonical":
        return bits & ~(1 << int(type[1:]) - 1) == QUIET_NAN[type]
    if text == "nan:arithmetic":
        return bits & QUIET_NAN[type] == QUIET_NAN[type]
    return bits == int(text)


def perform(instance, action):
    if action["type"] == "get":
        return instance.globals[action["field"]]
    return instance[action["field"]](*map(argument, action["args"]))


def check(command, instance, folder):
    kind = command["type"]
    if kind == "action":
        perform(instance, command["action"])
    elif kind == "assert_return":
        answer = perform(instance, command["action"])
        results = answer if isinstance(answer, tuple) else () if answer is None else (answer,)
        expected = command.get("expected")
        if "either" in command:
            expected = [{"type": "either", "values": command["either"]}]
        assert all(matches(*pair) for pair in zip(results, expected, strict=True)), command
    elif kind in ("assert_trap", "assert_exhaustion"):
        with pytest.raises(fm.Trap) as caught:
            perform(instance, command["action"])
        assert caught.value.kind.startswith(command["text"]), command
    else:
        assert kind in ("assert_invalid", "assert_malformed"), command
        with pytest.raises(fm.CompileError):
            fm.load(folder / command["filename"])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_every_assertion_holds(script, tmp_path):
    listing = tmp_path / "script.json"
    convert = [require_tool("wast2json"), "--enable-all", "--no-check", script, "-o", listing]
    subprocess.run(convert, check=True)
    instance = None
    commands = json.loads(listing.read_text("utf-8"))["commands"]
    for command in commands:
        if command["type"] == "module":
            instance = fm.load(tmp_path / command["filename"])
        else:
            check(command, instance, tmp_path)
    assert len(commands) > 1
