//! What links that wrap another have in common.

/// The methods of `Link` that a wrapper leaves to its field `link`.
macro_rules! pass_through {
    () => {
        fn address(&self) -> uet_core::link::Address {
            self.link.address()
        }
        fn max_datagram(&self) -> usize {
            self.link.max_datagram()
        }
        fn capacity(&self) -> usize {
            self.link.capacity()
        }
        fn nature(&self) -> uet_core::link::LinkCapabilities {
            self.link.nature()
        }
        fn can_send_from(&mut self, source: std::net::SocketAddr) -> bool {
            self.link.can_send_from(source)
        }
        fn flush(&mut self) -> bool {
            self.link.flush()
        }
        fn has_backlog(&self) -> bool {
            self.link.has_backlog()
        }
        fn want_trimmed(&mut self, wanted: bool) {
            self.link.want_trimmed(wanted);
        }
        fn dropped(&self) -> u64 {
            self.link.dropped()
        }
        fn close_on_fork(&mut self) {
            self.link.close_on_fork();
        }
        fn last_error(&self) -> Option<&std::io::Error> {
            self.link.last_error()
        }
        fn doorbell(&self) -> std::sync::Arc<dyn uet_core::link::WaitObject> {
            self.link.doorbell()
        }
    };
}
pub(super) use pass_through;
