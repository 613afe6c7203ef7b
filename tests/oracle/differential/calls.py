"""One seeded call. The same name and seed give the same call in either library."""

import copy
import operator

import numpy as np
from draws import Draw

from .arguments import ARGUMENTS, SUMMARIES
from .outcomes import attempt
from .signatures import documented, find

LEFT_OUT, SPOILED = 0.15, 0.06  # the chances, for each optional argument and for each call


class Call:
    """`named` has the arguments under MLX's names, or for an operator under their places."""

    def __init__(self, mx, name, seed):
        self.mx, self.name, self.seed = mx, name, seed
        self.draw = d = Draw(mx, name, seed)
        drawn = list(ARGUMENTS[name](d))
        keywords = drawn.pop() if drawn and isinstance(drawn[-1], dict) else {}
        parameters = {p.name: p for p in documented(name) or ()}
        listed = [p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.named = dict(zip([*listed, *range(len(listed), len(drawn))], drawn)) | keywords

        optional = [key for key in self.named if key in parameters and isinstance(parameters[key].default, str)]
        self.left_out = [key for key in optional if d.random() < LEFT_OUT]
        self.named = {key: value for key, value in self.named.items() if key not in self.left_out}
        self.spoiled = None
        targets = list(self.named)[name.startswith(("array.", "ArrayAt.")) :]  # never `self`
        if targets and d.random() < SPOILED:
            self.spoiled = d.choice(targets)
            self.named[self.spoiled] = d.choice([None, "a", 1.5, -1, [1, 2], np.ones(2), d.array(), mx.int8])

        fewest = sum(key == "self" or parameters[key].kind == parameters[key].POSITIONAL_ONLY for key in listed)
        most = next((at for at, key in enumerate(listed) if key not in self.named), len(drawn))
        self.most_by_position = most
        self.by_position = most if len(drawn) > len(listed) else d.randint(min(fewest, most), most)

    def __repr__(self):
        def shown(value):
            if isinstance(value, self.mx.array):
                return f"array({value.tolist()}, {value.dtype})" if value.size < 9 else f"<{value.dtype} {value.shape}>"
            return f"({', '.join(map(shown, value))},)" if isinstance(value, tuple | list) else repr(value)

        items = enumerate(self.named.items())
        arguments = (f"{key}=" * (at >= self.by_position) + shown(value) for at, (key, value) in items)
        return f"seed {self.seed}: {self.name}({', '.join(arguments)})"

    def outcome(self):
        return attempt(self.mx, self._result)

    def without_needless_keywords(self):
        self.by_position = self.most_by_position
        return self

    def _result(self):
        items = list(self.named.items())
        args, kwargs = [value for _, value in items[: self.by_position]], dict(items[self.by_position :])
        owner, _, member = self.name.rpartition(".")
        if member in SUMMARIES:
            return SUMMARIES[member](self.mx, find(self.mx, self.name)(*args, **kwargs), self.named)
        if owner == "ArrayAt":
            return getattr(args[0].at[args[1]], member)(args[2])
        if owner != "array":
            return find(self.mx, self.name)(*args, **kwargs)
        if member.startswith("__"):
            return through_syntax(member, copy.copy(args[0]), *args[1:])  # some rebind their array
        value = getattr(args[0], member)
        return value(*args[1:], **kwargs) if documented(self.name) else value


BUILTINS = {f"__{f.__name__}__": f for f in (bool, int, float, complex, bytes, len, repr, format, str)}
BUILTINS |= {"__iter__": list, "__array__": np.asarray, "__deepcopy__": copy.deepcopy}


def through_syntax(member, array, *others):
    """Reaches a special method as a program does, so that Python's own fallbacks take part."""
    if member == "__setitem__":
        operator.setitem(array, *others)
        return array
    if function := BUILTINS.get(member) or getattr(operator, member, None):
        result = function(array, *others)
        return array if member.startswith("__i") and others else result  # in place, other names for it see the result
    if function := getattr(operator, member.replace("__r", "__", 1), None):
        return function(*others, array)
    return getattr(array, member)(*others)
