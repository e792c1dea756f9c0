//! A forked child, as of a data loader. It has a program to itself, so that no other test's thread holds a lock.

#![allow(unsafe_code, reason = "the standard library cannot fork")]

mod support;

use support::*;
use uet::{ErrorKind, ReduceOp};

#[test]
fn a_child_gets_an_error_and_leaves_its_parent_alone() {
    let has_forked = std::sync::Barrier::new(2);
    ranks(&config(2), |group| {
        let start = || group.allreduce_async(values(group.rank(), 100_000), ReduceOp::Sum);
        let pending = (group.rank() == 0).then(start);
        // SAFETY: the child uses only the allocator, which is made safe for this, and the library under test.
        let child = if group.rank() == 0 { unsafe { libc::fork() } } else { -1 };
        if child == 0 {
            let refused = group
                .barrier()
                .is_err_and(|it| it.kind() == ErrorKind::Invalid && it.to_string().contains("forked"));
            drop((pending, group));
            // SAFETY: it takes no pointer, and ends the child without returning into the test harness.
            unsafe { libc::_exit(if refused { 42 } else { 1 }) };
        }
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        let is_right = group.rank() == 1
            || unsafe { libc::waitpid(child, &mut status, 0) } == child && libc::WEXITSTATUS(status) == 42;
        has_forked.wait();
        assert!(is_right, "the child ended with {status:#x}");
        assert!(pending.unwrap_or_else(start).wait().unwrap() == sums(2, 100_000));
        group.close().unwrap();
    });
}
