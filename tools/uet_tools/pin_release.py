"""Record the public interfaces of a release in compat/, so that later changes cannot break them.

  pin-release                    this checkout, when it is being released
  pin-release ../uet-0.1.0       another checkout

compat/src/released.rs is Rust that uses every public item with its exact types, so the compiler is the
judge of later versions. compat/uet.h is a copy of the C header, for check-header.
Needs libdpdk-dev, since the feature `dpdk` adds items.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .command import ROOT, new_parser
from .rustdoc import Crate, Generics, Json, Names, Printer, Unsupported, angled, variant

FEATURE = "dpdk"
# Traits that stable Rust cannot name, and `Drop`, on which no caller can depend.
IGNORED_TRAITS = {"Drop", "Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}


def anonymous(source: str) -> str:
    """Puts items in a scope of their own, so that their names can be used again."""
    return f"const _: () = {{ {source} }};"


def has_type(generics: Generics, expression: str, type_name: str) -> str:
    if generics.parameters or re.search(r"(?<![\w'])_\b", type_name):
        return anonymous(generics.function("f", "()", f"let _: {type_name} = {expression};"))
    return f"const _: {type_name} = {expression};"


def satisfies(generics: Generics, clause: str) -> str:
    if not generics.parameters:
        return anonymous(generics.function("f", "()", "", clause))
    # A clause on a generic type is assumed in its own function, and checked only at a call.
    call = generics.function("f", "()", f"need::{generics.arguments()}()")
    return anonymous(f"{generics.function('need', '()', '', clause)} {call}")


def same_type(generics: Generics, first: str, second: str) -> str:
    return anonymous(generics.function("f", f"(it: *mut {first}) -> *mut {second}", "it"))


def pin_function(printer: Printer, path: str, function: Json, *scopes: Json) -> Iterator[str]:
    header, signature = function["header"], function["sig"]
    generics = printer.generics(*scopes, function["generics"])
    own = [name for name in printer.generics(function["generics"]).parameters if not name.startswith("'")]
    if own:
        path += f"::{angled(own)}"

    impl_parameters: list[str] = []
    inputs = [replace(printer, anonymous=impl_parameters).type(it) for _, it in signature["inputs"]]
    for declaration in impl_parameters:
        generics.parameters[declaration.partition(":")[0]] = declaration
    binder, output = "", printer.output(signature["output"])
    if inputs and signature["inputs"][0][0] == "self" and "borrowed_ref" in signature["inputs"][0][1]:
        # A function pointer has no `self`, so the result's elided lifetimes must be written out.
        explicit = replace(printer, elided="'s")
        if explicit.output(signature["output"]) != output and not inputs[0].startswith("&'"):
            binder, output = "for<'s> ", explicit.output(signature["output"])
            inputs[0] = inputs[0].replace("&", "&'s ", 1)

    unsafe = "unsafe " if header["is_unsafe"] else ""
    is_opaque = header["is_async"] or "impl " in output
    if not is_opaque:
        yield has_type(generics, path, f"{binder}{unsafe}fn({', '.join(inputs)}){output}")
    # A pointer's type cannot say `const`, `async` or `impl Trait`, but a wrapper can.
    if is_opaque or header["is_const"]:
        if unsafe:
            raise Unsupported(f"{path}: an unsafe function that needs a wrapper")
        if binder:
            generics.parameters["'s"] = "'s"
        declared = ", ".join(f"a{i}: {it}" for i, it in enumerate(inputs))
        call = f"{path}({', '.join(f'a{i}' for i in range(len(inputs)))})"
        qualifier = "const " if header["is_const"] else ""
        if header["is_async"]:
            qualifier, call = "async ", f"{call}.await"
        yield anonymous(qualifier + generics.function("f", f"({declared}){output}", call))


def pin_members(printer: Printer, owner: str, members: list[int], *scopes: Json) -> Iterator[str]:
    """The functions and constants of a trait or an inherent `impl`."""
    for member in (printer.crate.index[member] for member in members):
        kind, it = variant(member["inner"])
        path = f"{owner}::{member['name']}"
        if kind == "function":
            yield from pin_function(printer, path, it, *scopes)
        elif kind == "assoc_const":
            yield has_type(
                printer.generics(*scopes), path, replace(printer, elided="'static").type(it["type"])
            )
        else:
            raise Unsupported(f"{path}: {kind}")


def destructure(printer: Printer, path: str, item: Json) -> tuple[str, str]:
    """A pattern for a struct or variant, and statements that check the types of the fields it binds.

    The pattern has `..` only if the release allows for more fields.
    """
    shape, contents = variant(variant(item["inner"])[1]["kind"])
    is_open = "non_exhaustive" in item["attrs"]
    if contents is None:
        return (f"{path} {{ .. }}" if is_open else path), ""
    if shape == "tuple":
        ids = contents
        is_open |= None in ids
    else:
        ids = contents["fields"]
        is_open |= contents["has_stripped_fields"]
    bindings, checks = [], []
    for member in (printer.crate.index[it] for it in ids if it is not None):
        name = member["name"]
        local = f"f{name}" if shape == "tuple" else name
        bindings.append(f"{name}: {local}" if shape == "tuple" and is_open else local)
        checks.append(f"field!({local}: {printer.type(member['inner']['struct_field'])});")
    if shape == "tuple" and not is_open:
        return f"{path}({', '.join(bindings)})", " ".join(checks)
    if is_open:
        bindings.append("..")
    return f"{path} {{ {', '.join(bindings)} }}", " ".join(checks)


def pin_data(printer: Printer, name: str, item: Json) -> Iterator[str]:
    """The fields of a struct, or the variants of an enum."""
    kind, it = variant(item["inner"])
    generics = printer.generics(it["generics"])
    printer = replace(printer, self_type=name + generics.arguments())
    if kind == "struct":
        cases = [(name, item)]
    else:
        variants = [printer.crate.index[member] for member in it["variants"]]
        cases = [(f"{name}::{member['name']}", member) for member in variants]
    arms = []
    for path, case in cases:
        pattern, checks = destructure(printer, path, case)
        arms.append(f"{pattern} => {{ {checks} }}" if checks else f"{pattern} => {{}}")
    if kind == "enum" and "non_exhaustive" in item["attrs"]:
        arms.append("_ => {}")
    yield anonymous(generics.function("f", f"(it: &{printer.self_type})", f"match it {{ {' '.join(arms)} }}"))

    if kind == "enum" and all(case["inner"]["variant"]["kind"] == "plain" for _, case in cases):
        # Callers can cast such an enum, so its numbers are public too.
        number, numbers = -1, []
        for path, case in cases:
            discriminant = case["inner"]["variant"]["discriminant"]
            number = int(discriminant["value"]) if discriminant else number + 1
            numbers.append(f"{path} as i128 == {number}")
        yield f"const _: () = assert!({' && '.join(numbers)});"


def pin_trait(printer: Printer, name: str, item: Json) -> Iterator[str]:
    trait = item["inner"]["trait"]
    if trait["generics"]["params"] or trait["is_unsafe"]:
        raise Unsupported(f"{name}: a generic or unsafe trait")
    # The methods are named through a type parameter, `This`, which is bound by the trait.
    bound = {"trait_bound": {"trait": {"id": item["id"], "args": None}, "generic_params": []}}
    parameter = {"name": "This", "kind": {"type": {"bounds": [bound], "is_synthetic": False}}}
    scope = {"params": [parameter], "where_predicates": []}
    yield from pin_members(replace(printer, self_type="This"), f"<This as {name}>", trait["items"], scope)

    supertraits = [printer.bounds([it]) for it in trait["bounds"]]
    is_sealed = "_" in supertraits
    visible = " + ".join(it for it in supertraits if it != "_")
    if visible:
        yield satisfies(printer.generics(scope), f"This: {visible}")
    if trait["is_dyn_compatible"]:
        yield f"const _: Option<&dyn {name}> = None;"
    if is_sealed:
        return
    # A user's implementation, with no more methods or supertraits than the release demands.
    methods = []
    for member in (printer.crate.index[member] for member in trait["items"]):
        function = member["inner"].get("function")
        if not function:
            raise Unsupported(f"{name}::{member['name']}: not a method")
        if not function["has_body"]:
            inputs = ", ".join(f"{arg}: {printer.type(it)}" for arg, it in function["sig"]["inputs"])
            signature = f"({inputs}){printer.output(function['sig']['output'])}"
            methods.append(
                printer.generics(function["generics"]).function(member["name"], signature, "loop {}")
            )
    yield anonymous(f"struct Own<X>(X); impl<X: {visible}> {name} for Own<X> {{ {' '.join(methods)} }}")


def pin_item(printer: Printer, item: Json) -> Iterator[str]:
    name = printer.names.of(printer.crate.definition(item["id"]))
    kind, it = variant(item["inner"])
    if kind == "function":
        yield from pin_function(printer, name, it)
    elif kind == "constant":
        yield has_type(Generics(), name, printer.type(it["type"]))
    elif kind in ("struct", "enum"):
        yield from pin_data(printer, name, item)
    elif kind == "trait":
        yield from pin_trait(printer, name, item)
    elif kind == "type_alias":
        generics = printer.generics(it["generics"])
        yield same_type(generics, name + generics.arguments(), printer.type(it["type"]))
    else:
        raise Unsupported(f"{name}: {kind}")

    if kind in ("struct", "enum", "type_alias"):
        yield from pin_defaults(printer, name, it["generics"])


def pin_defaults(printer: Printer, name: str, declared: Json) -> Iterator[str]:
    """The defaults of a type's parameters."""
    required, defaults = [], []
    for parameter in declared["params"]:
        if default := parameter["kind"].get("type", {}).get("default"):
            defaults.append(printer.type(default))
        else:
            required.append(parameter)
    if defaults:
        generics = printer.generics({"params": required, "where_predicates": []})
        yield same_type(
            generics, name + generics.arguments(), name + angled([*generics.parameters, *defaults])
        )


def pin_impls(printer: Printer) -> Iterator[str]:
    """Every inherent `impl` and trait implementation of a crate, auto traits included."""
    crate = printer.crate
    # The traits that a type has under the same conditions are checked in one line.
    traits: dict[tuple[str, str], set[str]] = defaultdict(set)
    for item in crate.index.values():
        block = item["inner"].get("impl")
        if not block or item["crate_id"] != 0 or block["blanket_impl"] or block["is_negative"]:
            continue
        owner = printer.type(block["for"])
        inner = replace(printer, self_type=owner)
        if owner == "_":
            raise Unsupported(f"an impl for {block['for']}, which has no public path")
        if not block["trait"]:
            prefix = f"<{owner}>" if "<" in owner else owner
            yield from pin_members(inner, prefix, block["items"], block["generics"])
        elif crate.definition(block["trait"]["id"])[-1] not in IGNORED_TRAITS:
            constraints = []
            for member in (crate.index[member] for member in block["items"]):
                if associated := member["inner"].get("assoc_type"):
                    constraints.append(f"{member['name']} = {inner.type(associated['type'])}")
            trait = inner.path(block["trait"], tuple(constraints))
            if trait != "_":
                traits[owner, json.dumps(block["generics"])].add(trait)
    for (owner, generics), names in traits.items():
        yield satisfies(printer.generics(json.loads(generics)), f"{owner}: {' + '.join(sorted(names))}")


def pin_crates(crates: list[Crate]) -> dict[str, set[str]]:
    """The lines of source for each crate."""
    names = Names(crates)
    definitions = {}
    for crate in crates:
        for _, item_id in crate.exports(crate.root, crate.name):
            if item_id in crate.index:
                definitions[crate.definition(item_id)] = crate.index[item_id]
    result = {}
    for crate in crates:
        printer = Printer(crate, names)
        lines = set(pin_impls(printer))
        for path, item_id in crate.exports(crate.root, crate.name):
            definition = crate.definition(item_id)
            lines.add(f"use {path};" if path in names.imports else f"use {path} as _;")
            if names.public.get(definition) == path:
                lines.update(pin_item(printer, crate.index[item_id]))
            elif crate.paths[item_id]["kind"] in ("struct", "enum"):
                # A re-export must stay the same type, not just keep its name.
                original = definitions.get(definition)
                declared = [variant(original["inner"])[1]["generics"]] if original else []
                generics = printer.generics(*declared)
                arguments = generics.arguments()
                lines.add(same_type(generics, path + arguments, names.of(definition) + arguments))
        result[crate.name] = lines
    return result


def document(checkout: Path, target: str, packages: list[str], *flags: str) -> list[Crate]:
    """Runs rustdoc. Its JSON output is unstable, hence RUSTC_BOOTSTRAP."""
    unstable = "-Zunstable-options --output-format json --document-hidden-items"
    command = ["cargo", "doc", "-q", "--locked", "--no-deps", "--lib", "--target-dir", target, *flags]
    command += [f"--package={name}" for name in packages]
    subprocess.run(
        command, cwd=checkout, env=dict(os.environ, RUSTC_BOOTSTRAP="1", RUSTDOCFLAGS=unstable), check=True
    )
    files = [Path(target, "doc", f"{name.replace('-', '_')}.json") for name in packages]
    return [Crate(json.loads(file.read_text())) for file in files]


def published_libraries(checkout: Path) -> dict[str, str]:
    """The name and version of each."""
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    libraries = {}
    for package in json.loads(subprocess.check_output(command, cwd=checkout))["packages"]:
        if package["publish"] != [] and any("lib" in target["kind"] for target in package["targets"]):
            libraries[package["name"]] = package["version"]
    return dict(sorted(libraries.items()))


def source(version: str, plain: dict[str, set[str]], featured: dict[str, set[str]]) -> str:
    lines = [f"// @generated by tools/pin-release from version {version}. Do not edit."]
    for name, checks in plain.items():
        lines += ["", f"// {name}"]
        lines += sorted(it for it in checks if it.startswith("use "))
        lines += sorted(it for it in checks if not it.startswith("use "))
        lines += [f'#[cfg(feature = "{FEATURE}")] {it}' for it in sorted(featured[name] - checks)]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("checkout", nargs="?", type=Path, default=ROOT, help="(this one)")
    parser.add_argument("--target-dir", type=Path, help="where cargo builds (a temporary folder)")
    args = parser.parse_args()
    libraries = published_libraries(args.checkout)
    with tempfile.TemporaryDirectory() as temporary:
        target = os.path.abspath(args.target_dir or temporary)
        try:
            featured = pin_crates(document(args.checkout, target, list(libraries), f"--features={FEATURE}"))
            plain = pin_crates(document(args.checkout, target, list(libraries)))
        except Unsupported as error:
            sys.exit(f"pin-release: not handled yet: {error}")
    (ROOT / "compat/src/released.rs").write_text(source(libraries["uet"], plain, featured))
    shutil.copy(args.checkout / "uet-ffi/include/uet.h", ROOT / "compat/uet.h")
    return 0
