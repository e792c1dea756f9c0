"""Reading rustdoc's JSON, and writing its types back as Rust source."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# The format is unstable. This is the version that the code was written for (Rust 1.95).
FORMAT_VERSION = 57

Json = Any
# The path at which an item is defined, which may lead through private modules.
Definition = tuple[str, ...]


class Unsupported(Exception):
    """A construct that no release has used so far. Skipping it would leave a hole in the check."""


def variant(value: Json) -> tuple[str, Json]:
    """The name and contents of a serialised enum."""
    if isinstance(value, str):
        return value, None
    ((name, contents),) = value.items()
    return name, contents


class Crate:
    def __init__(self, document: Json) -> None:
        if document["format_version"] != FORMAT_VERSION:
            raise Unsupported(f"rustdoc's format {document['format_version']}, not {FORMAT_VERSION}")
        self.index: dict[int, Json] = {int(key): item for key, item in document["index"].items()}
        self.paths: dict[int, Json] = {int(key): path for key, path in document["paths"].items()}
        self.root = self.index[document["root"]]
        self.name: str = self.root["name"]

    def definition(self, item_id: int) -> Definition:
        return tuple(self.paths[item_id]["path"])

    def exports(self, module: Json, prefix: str) -> Iterator[tuple[str, int]]:
        """Each public path below `module`, with the item that it leads to."""
        for item_id in module["inner"]["module"]["items"]:
            name = self.index[item_id]["name"]
            kind, contents = variant(self.index[item_id]["inner"])
            if kind == "use":
                name, item_id = contents["name"], contents["id"]
                if contents["is_glob"]:
                    yield from self.exports(self.index[item_id], prefix)
                    continue
            if self.paths[item_id]["kind"] == "module":
                yield from self.exports(self.index[item_id], f"{prefix}::{name}")
            else:
                yield f"{prefix}::{name}", item_id


class Names:
    """What a user outside the workspace calls each item."""

    def __init__(self, crates: list[Crate]) -> None:
        self.crates = {crate.name for crate in crates}
        self.public: dict[Definition, str] = {}
        for crate in crates:
            for path, item_id in sorted(crate.exports(crate.root, crate.name)):
                if crate.definition(item_id)[0] == crate.name:
                    self.public.setdefault(crate.definition(item_id), path)
        uses = Counter(path.rpartition("::")[2] for path in self.public.values())
        # A name that means one thing is imported, to keep the source short.
        self.imports = {path for path in self.public.values() if uses[path.rpartition("::")[2]] == 1}
        self.taken = set(uses)

    def of(self, definition: Definition) -> str:
        """Returns `_` for a type that is public, but has no public path."""
        crate, name = definition[0], definition[-1]
        if crate in self.crates:
            path = self.public.get(definition, "_")
            return path.rpartition("::")[2] if path in self.imports else path
        if crate not in ("std", "core", "alloc"):
            return f"{crate}::{name}"
        if name in PRELUDE and name not in self.taken:
            return name
        # The standard library defines most items in a private module just below the public one.
        depth = 3 if definition[1] == "os" or definition[1:3] == ("sync", "atomic") else 2
        return "::".join(("std", *definition[1:depth], name))


PRELUDE = {
    *("Box", "Option", "String", "Vec", "Send", "Sync", "Unpin", "Sized", "Clone", "Copy", "Default"),
    *("Eq", "PartialEq", "From", "Into", "Fn", "FnMut", "FnOnce", "Future", "Iterator", "IntoIterator"),
}


@dataclass
class Printer:
    """Writes the types of one crate."""

    crate: Crate
    names: Names
    self_type: str = "Self"
    # What to write for a lifetime that the source left out.
    elided: str = "'_"
    # If it is a list, each `impl Trait` becomes a type parameter, which is declared here.
    anonymous: list[str] | None = None

    def type(self, value: Json) -> str:
        kind, it = variant(value)
        match kind:
            case "primitive":
                return "!" if it == "never" else str(it)
            case "generic":
                return self.self_type if it == "Self" else str(it)
            case "resolved_path":
                return self.path(it)
            case "tuple":
                return f"({self.types(it)}{',' if len(it) == 1 else ''})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "borrowed_ref":
                lifetime, target = self.lifetime(it["lifetime"]), self.type(it["type"])
                if "dyn_trait" in it["type"] and " + " in target:
                    target = f"({target})"
                lifetime = "" if lifetime == "'_" else f"{lifetime} "
                return f"&{lifetime}{'mut ' if it['is_mutable'] else ''}{target}"
            case "dyn_trait":
                bounds = [self.trait(bound) for bound in it["traits"]]
                if it["lifetime"]:
                    bounds.append(self.lifetime(it["lifetime"]))
                return "dyn " + " + ".join(bounds)
            case "impl_trait":
                text = self.bounds(it)
                if self.anonymous is None:
                    return f"impl {text}"
                name = f"Impl{len(self.anonymous)}"
                self.anonymous.append(f"{name}: {text}")
                return name
            case "qualified_path":
                return f"<{self.type(it['self_type'])} as {self.path(it['trait'])}>::{it['name']}"
            case "function_pointer" if not it["header"]["is_unsafe"] and it["header"]["abi"] == "Rust":
                inputs = [argument for _, argument in it["sig"]["inputs"]]
                return f"fn({self.types(inputs)}){self.output(it['sig']['output'])}"
        raise Unsupported(f"the type {value}")

    def types(self, values: list[Json]) -> str:
        return ", ".join(self.type(value) for value in values)

    def output(self, value: Json) -> str:
        return f" -> {self.type(value)}" if value else ""

    def lifetime(self, name: str | None) -> str:
        return self.elided if name is None or name == "'_" else name

    def path(self, path: Json, constraints: tuple[str, ...] = ()) -> str:
        """`constraints`, such as `Item = u8`, are added to the path's own arguments."""
        name = self.names.of(self.crate.definition(path["id"]))
        if name == "_":
            return name
        arguments = []
        if path["args"]:
            kind, it = variant(path["args"])
            if kind == "parenthesized":
                # The arguments of `Fn(..)` have lifetimes of their own.
                inner = Printer(self.crate, self.names, self.self_type)
                return f"{name}({inner.types(it['inputs'])}){inner.output(it['output'])}"
            arguments = [self.argument(argument) for argument in it["args"]]
            for constraint in it["constraints"]:
                arguments.append(f"{constraint['name']} = {self.argument(constraint['binding']['equality'])}")
        return name + angled([*arguments, *constraints])

    def argument(self, argument: Json) -> str:
        kind, it = variant(argument)
        if kind == "lifetime":
            return self.lifetime(it)
        return self.type(it) if kind == "type" else str(it["expr"])

    def trait(self, bound: Json) -> str:
        lifetimes = [parameter["name"] for parameter in bound["generic_params"]]
        binder = f"for{angled(lifetimes)} " if lifetimes else ""
        return binder + ("?" if bound.get("modifier") == "maybe" else "") + self.path(bound["trait"])

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for kind, it in map(variant, bounds):
            if kind == "trait_bound":
                parts.append(self.trait(it))
            elif kind == "outlives":
                parts.append(self.lifetime(it))
            else:
                parts.append(f"use<{', '.join(variant(captured)[1] for captured in it)}>")
        return " + ".join(parts)

    def generics(self, *scopes: Json) -> "Generics":
        """The parameters and `where` clauses of nested scopes, such as an `impl` and its method."""
        result = Generics()
        for scope in scopes:
            for parameter in scope["params"]:
                name = parameter["name"]
                kind, it = variant(parameter["kind"])
                if kind == "const":
                    result.parameters[name] = f"const {name}: {self.type(it['type'])}"
                elif kind == "lifetime" or not it["is_synthetic"]:
                    bounds = " + ".join(it["outlives"]) if kind == "lifetime" else self.bounds(it["bounds"])
                    result.parameters[name] = f"{name}: {bounds}" if bounds else name
            for kind, it in map(variant, scope["where_predicates"]):
                if kind != "bound_predicate" or it["generic_params"]:
                    raise Unsupported(f"the clause {it}")
                result.clauses.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        return result


@dataclass
class Generics:
    # Each parameter's name, and its declaration with bounds.
    parameters: dict[str, str] = field(default_factory=dict)
    clauses: list[str] = field(default_factory=list)

    def arguments(self) -> str:
        return angled(sorted(self.parameters, key=lambda name: not name.startswith("'")))

    def function(self, name: str, signature: str, body: str, *clauses: str) -> str:
        """A function with these generics, and with `clauses` besides."""
        declared = sorted(self.parameters.values(), key=lambda text: not text.startswith("'"))
        where = ", ".join([*self.clauses, *clauses])
        where = f" where {where}" if where else ""
        return f"fn {name}{angled(declared)}{signature}{where} {{ {body} }}"


def angled(items: list[str]) -> str:
    return f"<{', '.join(items)}>" if items else ""
