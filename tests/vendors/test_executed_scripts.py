"""The reader of RKNN scripts, held against what Python does with them."""

import random
import re
import sys
from contextlib import nullcontext
from textwrap import indent
from types import SimpleNamespace

import numpy as np

from prepfold.preprocess.imported import Unfollowed
from prepfold.vendors.rknn.script_reader import arguments

VALUES = ["[1, 2, 3]", "(4, 5, 6)", "np.array([.1, .2, .3])", "[7] * 3", "[x * 2 for x in (1, 2, 3)]", "[K, K / 2, 9]"]
DERIVED = [
    "A",
    "A[::-1]",
    "A[:]",
    "list(A)",
    "[A][0]",
    "(A, 1)[0]",
    "{'k': A}['k']",
    "[x for x in [A]][0]",
    "[5, 6, 7]",
]
CONFIGS = [
    "rknn.config(mean_values=[A], std_values=[B])",
    "rknn.config([B], target_platform='rk3588')",
    "rknn.config(mean_values=[[x + K for x in A]])",
    "rknn.config(**C)",
    "rknn.config(std_values=[[K] * 3], **C)",
    "rknn.config(**dict(mean_values=[B]))",
    "rknn.config(**{**C, 'std_values': [A]})",
]
OTHER_CALLS = ["call = rknn.config\ncall([A])", "getattr(rknn, 'config')([B])", "r = rknn\nr.config(**{})"]
# @ stands for a name.
STATEMENTS = [
    *("print(@)", "text = f'{@}'", "other = 5", "label.config(text='a')", "other = K + 1"),
    *("@ = [9, 8, 7]", "@ *= 2", "@[0] = 50", "@[0] += 50", "@[:] = [3, 3, 3]", "@.reverse()", "other = @.pop()"),
    *("@.fill(2)", "np.multiply(@, 2, out=@)", "list.reverse(@)", "change = @.reverse\nchange()", "del @[0]"),
    *("alias = @\nalias *= 2", "alias = [@]\nalias[0][0] = 50", "view = @[:]\nview[0] = 50", "(alias := @)[0] = 50"),
    *("def f(x):\n    x[0] = 50\nf(@)", "def f(x=@):\n    x[0] = 50\nf()", "(lambda: @)()[0] = 50"),
    *("def f():\n    global @\n    @ = [0, 1, 0]\nf()", "def f(**given):\n    given['x'][0] = 50\nf(x=@)"),
    *("for @ in [[2, 2, 2]]: pass", "for each in [@]: each[0] = 50", "[x.reverse() for x in (@,)]", "(@ := [4, 4, 4])"),
    *("other, @ = 1, [6, 6, 6]", "*@, other = 1, 2, 3, 4", "with holding([8, 8, 8]) as @: pass"),
    *("match [3, 1, 2]:\n    case [*@]: pass", "match [3, 1, 2]:\n    case @: pass", "from math import pi as @"),
    *("globals()['@'] = [5, 5, 5]", "vars()['@'][0] = 50", "exec('@ = [5, 5, 5]')", "from presets import *"),
    *("class Holder:\n    held = @\nHolder.held[0] = 50", "def print(x):\n    x[0] = 50\nprint(@)"),
    *("C['std_values'] = [[2, 2, 2]]", "C.update(mean_values=[[0, 5, 0]])", "C['mean_values'][0][0] = 50"),
    *("C |= {'quant_img_RGB2BGR': True}", "def f(c):\n    c.clear()\nf(C)", "K += 1", "K = 11"),
    *("list = lambda x: [1, 1, 1]", "def dict(**given):\n    return {}", "np = fake_numpy"),
]
BLOCKS = ["if yes:\n{}", "if not yes:\n{}", "for _ in range(2):\n{}", "def g():\n{}\ng()", "class G:\n{}"]


def generated(rng):
    a, b = rng.choice(VALUES), rng.choice(DERIVED)
    lines = ["K = 8", *rng.choice([[f"A = {a}", f"B = {b}"]] * 4 + [[f"A = B = {a}"], [f"A, B = {a}, [2, 4, 8]"]])]
    config = rng.choice(CONFIGS)
    if "C" in config:
        lines.append(rng.choice(["C = dict(mean_values=[B])", "C = {'mean_values': [A], 'target_platform': yes}"]))
    lines.append(config)
    for _ in range(rng.randrange(3)):
        statement = rng.choice([*STATEMENTS, *CONFIGS, *OTHER_CALLS]).replace("@", rng.choice("AB"))
        lines.insert(rng.randrange(len(lines) + 1), statement)
    place = rng.randrange(len(lines))
    if rng.random() < 0.5:
        lines[place] = rng.choice(BLOCKS).format(indent(lines[place], "    "))
    return "\n".join(lines)


def executed(text):
    """What each call of config got."""
    calls = []

    def config(mean_values=None, std_values=None, target_platform=None, **others):
        given = {"mean_values": mean_values, "std_values": std_values, **others}
        calls.append({key: np.array(value).tolist() for key, value in given.items() if value is not None})

    names = {"rknn": SimpleNamespace(config=config), "label": SimpleNamespace(config=dict), "np": np, "yes": True}
    names |= {"holding": nullcontext, "fake_numpy": SimpleNamespace(array=sorted)}
    try:
        exec(text, names)
    except Exception:
        return []
    return calls


def test_a_script_is_read_as_it_runs_or_refused_by_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "presets", SimpleNamespace(A=[9, 9, 9], K=3, list=sorted))
    rng, read, refusals = random.Random(0), 0, []
    for text in sorted({generated(rng) for _ in range(1500)}):
        if calls := executed(text):
            try:
                found = arguments(text)
            except Unfollowed as error:
                refusals.append(str(error))
                continue
            assert all(found == call for call in calls), text
            read += 1
    assert all(re.search(r"lines? \d", each) for each in refusals)
    assert min(read, len(refusals)) > 200
