//! Imports point one way: between the modules of `src/`, and between the files of each module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each module, and those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a file, or of all files under a directory, without comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.map(|line| format!("{}\n", line.split("//").next().unwrap())).collect()
}

/// The first name of each path that starts with `prefix`, as in `crate::a::b` or `crate::{a, b::c}`.
fn imported(code: &str, prefix: &str) -> BTreeSet<String> {
    let name = |path: &str| -> String {
        path.trim_start().chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect()
    };
    let mut names = BTreeSet::new();
    for path in code.split(prefix).skip(1) {
        match path.strip_prefix('{') {
            Some(list) => names.extend(list.split(';').next().unwrap().split(',').map(name)),
            None => _ = names.insert(name(path)),
        }
    }
    names
}

/// Imports among the entries of a directory. A name that is no entry's comes from the directory's own module.
fn imports(directory: &Path, prefix: &str, own: &str) -> Imports {
    let paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let modules: BTreeSet<_> = paths.iter().map(|path| name(path)).collect();
    let mut imports = Imports::new();
    for path in &paths {
        let mut used = BTreeSet::new();
        for import in imported(&code(path), prefix) {
            used.insert(if modules.contains(&import) { import } else { own.to_owned() });
        }
        used.remove(&name(path));
        imports.insert(name(path), used);
    }
    imports.insert(own.to_owned(), modules.into_iter().filter(|module| module != own).collect());
    imports
}

/// The modules that are on a cycle, or import one.
fn cyclic(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, used| !used.is_disjoint(&left));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let modules = imports(&source, "crate::", "lib");
    assert!(modules["runtime"].contains("engine"), "the imports were not found");
    assert_eq!(cyclic(modules), Imports::new());
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_eq!(cyclic(imports(&path, "super::", "mod")), Imports::new(), "in {}", path.display());
        }
    }
}

#[test]
fn a_cycle_is_found() {
    let directory = tempfile::tempdir().unwrap();
    for (file, text) in
        [("lib.rs", ""), ("a.rs", "use crate::{b::B, c};"), ("b.rs", "crate::a::f()"), ("c.rs", "")]
    {
        std::fs::write(directory.path().join(file), text).unwrap();
    }
    assert_eq!(
        cyclic(imports(directory.path(), "crate::", "lib")).into_keys().collect::<Vec<_>>(),
        ["a", "b", "lib"]
    );
}
