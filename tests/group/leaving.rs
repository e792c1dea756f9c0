//! Dropping a group that has something under way.

use super::*;

#[test]
fn dropping_a_group_waits_for_its_sends() {
    ranks(&config(2), |group| {
        let data = values(0, 1 << 20);
        if group.rank() == 0 {
            let send = group.send_async(1, 0, data);
            drop(group);
            send.wait().unwrap();
            return;
        }
        // A message to a rank that is leaving fails, which shows that rank 0 is in its drop by now.
        assert_says(&group.send(0, 0, &data).unwrap_err(), ErrorKind::Peer, &["rank 0 has left"]);
        let mut received = vec![0u32; data.len()];
        group.recv(0, 0, &mut received).unwrap();
        assert!(received == data);
    });
}
