//! The `allreduce_npy` example, on files whose headers claim too much.

use std::process::Command;

#[test]
fn a_header_that_claims_more_than_the_file_holds_is_an_error() {
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/allreduce_npy");
    assert!(program.is_file(), "run `cargo build --examples` with this profile");
    let with_shape = |shape: &str| {
        let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
        [&b"\x93NUMPY\x01\0"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes(), &[0; 8]].concat()
    };
    let files = [
        b"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF{'descr'".to_vec(),
        b"\x93NUMPY\x01\0\xFF\xFF{'descr'".to_vec(),
        with_shape("(1000000000000,)"),
        with_shape("(4294967296, 4294967296, 7)"),
    ];
    for bytes in files {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        // With a limit on memory, as in a batch job, a large reservation would abort.
        let mut limited = Command::new("sh");
        let output = limited
            .args(["-c", r#"ulimit -v 1000000 && exec "$0" "$1" "$1""#])
            .args([&program, file.path()])
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains("save it again"), "{output:?}");
    }
}
