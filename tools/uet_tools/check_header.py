"""Check that a program built for the last release still compiles and links: the C interface only grows.

  check-header target/debug/libuet_ffi.so

Every constant, type, struct layout and function of compat/uet.h must hold in the current header, as
judged by the C compiler, and the library must export every such function.

Exit status: 0 compatible, 1 not, 2 bad usage.
"""

import re
import subprocess
import sys
from pathlib import Path

from .command import ROOT, new_parser


def require(condition: str, name: str) -> str:
    return f'_Static_assert({condition}, "{name} differs from the release");'


def same_type(current: str, released: str, name: str) -> str:
    # Pointers are compared, because the builtin ignores an outermost `const`.
    return require(f"__builtin_types_compatible_p(__typeof__({current}) *, __typeof__({released}) *)", name)


def struct_checks(name: str, body: str) -> list[str]:
    old = f"released_{name}"
    checks = [
        f"typedef struct {{ {body} }} {old};",
        require(f"sizeof({name}) == sizeof({old}) && _Alignof({name}) == _Alignof({old})", name),
    ]
    fields = re.findall(r"(\w+)(?:\[\w+\])*;", body)
    if len(fields) != body.count(";"):
        sys.exit(f"check-header: cannot read the fields of {name}")
    for field in fields:
        checks.append(require(f"offsetof({name}, {field}) == offsetof({old}, {field})", f"{name}.{field}"))
        checks.append(same_type(f"(({name} *)0)->{field}", f"(({old} *)0)->{field}", f"{name}.{field}"))
    # A field that was added in the padding moves nothing, but this initialiser then misses it.
    checks.append(f"{name} all_of_{name} = {{ {', '.join(['1'] * len(fields))} }};")
    return checks


def read_release(header: str) -> tuple[list[str], list[str]]:
    """C source that compiles only if all of `header`, as cbindgen writes it, still holds; and its functions."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    checks, functions = [], []
    for name, value in re.findall(r"^#define (\w+) +(\S.*)$", text, flags=re.MULTILINE):
        # The version is the one constant that must change.
        if name.startswith("UET_VERSION"):
            checks.append(same_type(name, value, name))
        else:
            checks += [require(f"({name}) == ({value})", name), same_type(name, value, name)]

    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    for declaration in re.findall(r" ?((?:[^;{]|\{[^}]*\})+);", text):
        if found := re.fullmatch(r"typedef struct (?:\w+ )?\{(.*)\} (\w+)", declaration):
            checks += struct_checks(found[2], found[1])
        elif found := re.fullmatch(r"typedef ([\w *]+?) ?\b(\w+)", declaration):
            checks.append(same_type(found[2], found[1], found[2]))
        elif found := re.fullmatch(r"(?!typedef)([\w *]+?) ?\b(\w+)(\(.*\))", declaration):
            functions.append(found[2])
            checks.append(same_type(found[2], found[1] + found[3], found[2]))
        else:
            sys.exit(f"check-header: cannot read the declaration `{declaration}`")
    return checks, functions


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("library", type=Path, help="the shared library")
    parser.add_argument(
        "--header", type=Path, default=ROOT / "uet-ffi/include/uet.h", help="(this checkout's)"
    )
    args = parser.parse_args()
    if not args.library.is_file():
        parser.error(f"no library at {args.library}: cargo build -p uet-ffi")
    checks, functions = read_release((ROOT / "compat/uet.h").read_text())

    compiler = ["cc", "-fsyntax-only", "-Werror=missing-field-initializers", "-Wno-int-conversion"]
    compiler += ["-include", str(args.header), "-x", "c", "-"]
    compiles = subprocess.run(compiler, input="\n".join(checks), text=True, check=False).returncode == 0

    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", args.library], text=True).split()
    missing = [name for name in functions if name not in symbols]
    if missing:
        print(f"check-header: {args.library} does not export {', '.join(missing)}", file=sys.stderr)
    if missing or not compiles:
        return 1
    print(f"The release's {len(functions)} C functions, and its types and constants, are unchanged.")
    return 0
