//! The receiver's side of receiver credit.
//!
//! Senders take turns. Under the general rules, grants are clocked by packets consumed: what has been
//! granted and not yet seen stays within a pool, so the receive buffer cannot overflow, whatever the
//! link's rate. Under the fabric rules a [`Pacer`] clocks them, and a grant counts as consumed at once.

use super::active::{self, ActiveSenders};
use super::pacer::Pacer;
use super::{UNIT, from_units, to_units};
use crate::profile::Sizes;
use crate::{Config, MILLISECOND, Nanos, PeerId};
use std::collections::VecDeque;

/// Credit that lies unused this long is given to others. Far longer than a scheduler's pause.
const IDLE_CREDIT_TIMEOUT: Nanos = 100 * MILLISECOND;
/// Less than this is what rounding to units leaves behind.
const NEGLIGIBLE: u64 = 1024;

/// The PDC that an account belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AccountId {
    pub peer: PeerId,
    pub pdc: u16,
}

/// One sender's cumulative bytes. `consumed <= granted <= target`.
pub(crate) struct Account {
    holder: AccountId,
    target: u64,
    granted: u64,
    consumed: u64,
    /// The grant that the sender has been told of.
    announced: u64,
    /// The standing credit that was added to that grant, because few senders are active.
    extra: u64,
    last_heard: Option<Nanos>,
    /// With a pacer: what has arrived less what was granted, which is how far speculation put it ahead.
    lead: i64,
    /// The sender asked, so it gets an answer even if there is nothing new.
    asked: bool,
    waiting: bool,
    /// No later grant would make up for the loss of a sender's last, so it goes again on the next packet's path.
    repeat: bool,
    /// Its credit was written off, and it gets no more until it is heard.
    idle: bool,
    /// Its credit has lain unused for too long, and was left to it because nobody else wanted any.
    overdue: bool,
    last_active: Nanos,
}

impl Account {
    pub fn new(holder: AccountId) -> Self {
        Self {
            holder,
            target: 0,
            granted: 0,
            consumed: 0,
            announced: 0,
            extra: 0,
            last_heard: None,
            lead: 0,
            repeat: false,
            asked: false,
            waiting: false,
            idle: false,
            overdue: false,
            last_active: 0,
        }
    }

    fn unused(&self) -> u64 {
        self.granted - self.consumed
    }

    fn demand(&self) -> u64 {
        if self.idle { 0 } else { self.target - self.granted }
    }

    pub fn deadline(&self) -> Option<Nanos> {
        (self.unused() >= NEGLIGIBLE).then_some(self.last_active + IDLE_CREDIT_TIMEOUT)
    }
}

pub(crate) struct Grants {
    size: u64,
    standing: u64,
    active: ActiveSenders,
    /// The most that an account's lead can be, either way.
    reach: i64,
    /// One turn of the round robin: about a burst, so that senders can batch.
    quantum: u64,
    /// The sum of all accounts' unused credit.
    lent: u64,
    /// How many accounts have some.
    holders: u64,
    waiting: VecDeque<AccountId>,
    pub pacer: Option<Pacer>,
}

impl Grants {
    pub fn new(config: &Config) -> Self {
        let sizes = Sizes::new(config);
        let quantum =
            config.fabric.map_or((config.credit_pool / 4).clamp(1, 64 << 10), |_| sizes.paced_grant());
        Self {
            size: config.credit_pool,
            reach: 2 * config.max_window as i64,
            // A paced sender has no standing credit, so hears of every grant.
            standing: config.fabric.map_or(config.standing_credit, |_| 1),
            active: ActiveSenders::new(config.fabric.map_or(config.shared_credit, |_| 0)),
            quantum,
            lent: 0,
            holders: 0,
            waiting: VecDeque::new(),
            pacer: config.fabric.map(|fabric| Pacer::new(config, &fabric, sizes)),
        }
    }

    /// A new packet arrived, at this price and with this `credit_target`.
    pub fn on_packet(&mut self, account: &mut Account, now: Nanos, charge: u64, target: u32) {
        self.uncount(account);
        account.target = from_units(target, account.target);
        if let Some(pacer) = &mut self.pacer {
            account.lead += charge as i64;
            if account.lead > 0 {
                pacer.on_speculative(now, charge);
            }
            account.asked |= account.announced == account.granted && std::mem::take(&mut account.repeat);
        } else {
            let before = account.last_heard.replace(now);
            self.active.on_packet(now, before);
            if before.is_some_and(|before| now > before + active::PERIOD) {
                // A sender that rests gives up what it has not used.
                account.extra = 0;
            }
            // A sender never spends past its target. That undoes a write-off of credit which it used after all.
            account.consumed = (account.consumed + charge).min(account.target);
        }
        account.granted = account.granted.max(account.consumed);
        account.last_active = now;
        account.overdue = false;
        self.count(account);
        self.enqueue(account);
    }

    /// The sender has run dry.
    pub fn on_request(&mut self, account: &mut Account, now: Nanos, target: u32) {
        if account.overdue || account.deadline().is_some_and(|deadline| deadline <= now) {
            self.write_off(account);
        }
        account.target = from_units(target, account.target);
        account.asked = true;
        self.enqueue(account);
    }

    pub fn on_timeout(&mut self, account: &mut Account, now: Nanos) {
        if account.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if account.asked || self.holders > 1 || self.waiting.iter().any(|&holder| holder != account.holder) {
            self.write_off(account);
            account.idle = true;
        } else {
            account.overdue = true;
        }
        account.last_active = now;
    }

    pub fn write_off(&mut self, account: &mut Account) {
        self.uncount(account);
        account.consumed = account.granted;
        account.overdue = false;
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next account to serve, if there is credit to spare.
    pub fn next_holder(&mut self, now: Nanos) -> Option<AccountId> {
        let has_credit =
            self.pacer.as_ref().map_or(self.size - self.lent >= self.quantum, |it| it.due() <= now);
        if has_credit { self.waiting.pop_front() } else { None }
    }

    pub fn deadline(&self) -> Option<Nanos> {
        if self.waiting.is_empty() { None } else { self.pacer.as_ref().map(Pacer::due) }
    }

    pub fn serve(&mut self, account: &mut Account, now: Nanos) {
        let wants_more = if self.pacer.is_some() {
            self.serve_paced(account, now)
        } else {
            self.serve_from_pool(account, now)
        };
        account.waiting = wants_more;
        if wants_more {
            self.waiting.push_back(account.holder);
        }
    }

    fn serve_from_pool(&mut self, account: &mut Account, now: Nanos) -> bool {
        if account.unused() < NEGLIGIBLE {
            account.last_active = now;
        }
        self.uncount(account);
        // A sender whose process is paused must not soak up the pool. It rejoins with its next packet.
        let share = self.size / (self.holders + 1);
        if account.unused() < share {
            account.granted += account.demand().min(self.quantum);
        }
        self.count(account);
        account.demand() > 0 && account.unused() < share
    }

    fn serve_paced(&mut self, account: &mut Account, now: Nanos) -> bool {
        let turn = account.demand().min(self.quantum);
        // Bytes that the sender has already sent speculatively come off its turn, which leaves them to the others.
        let already_used =
            if self.waiting.is_empty() { 0 } else { account.lead.clamp(0, turn as i64) as u64 / UNIT * UNIT };
        account.lead = (account.lead - turn as i64).clamp(-self.reach, self.reach);
        account.granted += turn - already_used;
        account.consumed = account.granted;
        account.repeat = account.demand() == 0 && turn < self.quantum;
        if let Some(pacer) = &mut self.pacer {
            pacer.on_grant(now, turn - already_used);
        }
        account.demand() > 0
    }

    fn count(&mut self, account: &Account) {
        self.lent += account.unused();
        self.holders += u64::from(account.unused() >= NEGLIGIBLE);
    }

    fn uncount(&mut self, account: &Account) {
        self.lent -= account.unused();
        self.holders -= u64::from(account.unused() >= NEGLIGIBLE);
    }

    /// Takes over an account from other rules. Its counts carry on, as the sender's do.
    pub fn adopt(&mut self, account: &mut Account) {
        (account.consumed, account.waiting, account.overdue) = (account.granted, false, false);
        self.enqueue(account);
    }

    pub fn close(&mut self, account: &mut Account) {
        self.write_off(account);
        if account.waiting {
            self.waiting.retain(|&holder| holder != account.holder);
        }
    }

    /// The value for the wire, which the sender is now taken to know.
    pub fn announce(&self, account: &mut Account) -> u32 {
        (account.announced, account.extra, account.asked) = (account.granted, self.extra(), false);
        to_units(account.granted + account.extra)
    }

    fn extra(&self) -> u64 {
        self.active.share().saturating_sub(self.standing)
    }

    /// The sender may stall unless it hears of its grant. A stalled sender has used all its
    /// standing credit, so half of that is a safe threshold.
    pub fn must_announce(&self, account: &Account) -> bool {
        account.asked || 2 * (account.granted - account.announced) >= self.standing + account.extra
    }

    /// The grant is large enough to piggyback on data.
    pub fn may_announce(&self, account: &Account) -> bool {
        let standing = self.standing + account.extra;
        account.asked
            || 4 * (account.granted - account.announced) >= standing
            || self.active.share() > 2 * standing
    }

    fn enqueue(&mut self, account: &mut Account) {
        account.idle = false;
        if !account.waiting && account.demand() >= if self.pacer.is_some() { 1 } else { NEGLIGIBLE } {
            account.waiting = true;
            self.waiting.push_back(account.holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: u64 = 1024;

    fn hungry(senders: u32) -> (Grants, Vec<Account>) {
        let mut pool =
            Grants::new(&Config { credit_pool: 64 * KIB, standing_credit: 8 * KIB, ..<_>::default() });
        let account = |peer| Account::new(AccountId { peer: PeerId(peer), pdc: 1 });
        let mut accounts: Vec<_> = (0..senders).map(account).collect();
        accounts.iter_mut().for_each(|account| pool.on_packet(account, 0, KIB, to_units(1 << 20)));
        (pool, accounts)
    }

    fn unused_after_serving(pool: &mut Grants, accounts: &mut [Account], now: Nanos) -> Vec<u64> {
        while let Some(holder) = pool.next_holder(now) {
            pool.serve(&mut accounts[holder.peer.0 as usize], now);
        }
        accounts.iter().map(|account| account.unused() / KIB).collect()
    }

    #[test]
    fn the_pool_goes_round_and_refills_as_packets_arrive() {
        let (mut pool, mut accounts) = hungry(5);
        assert_eq!(unused_after_serving(&mut pool, &mut accounts, 0), [16, 16, 16, 16, 0]);
        pool.on_packet(&mut accounts[1], 0, 16 * KIB, to_units(1 << 20));
        assert_eq!(unused_after_serving(&mut pool, &mut accounts, 0), [16, 0, 16, 16, 16]);
    }

    #[test]
    fn a_quiet_sender_loses_its_share_to_those_who_wait() {
        let (mut pool, mut accounts) = hungry(2);
        assert_eq!(unused_after_serving(&mut pool, &mut accounts, 0), [32, 32]);
        pool.on_timeout(&mut accounts[0], IDLE_CREDIT_TIMEOUT);
        pool.on_packet(&mut accounts[1], IDLE_CREDIT_TIMEOUT, 16 * KIB, to_units(1 << 20));
        assert_eq!(unused_after_serving(&mut pool, &mut accounts, IDLE_CREDIT_TIMEOUT), [0, 64]);
    }

    #[test]
    fn a_lone_sender_that_has_run_dry_is_believed_after_the_timeout() {
        let (mut pool, mut accounts) = hungry(1);
        assert_eq!(unused_after_serving(&mut pool, &mut accounts, 0), [64]);
        let before = pool.announce(&mut accounts[0]);
        pool.on_timeout(&mut accounts[0], IDLE_CREDIT_TIMEOUT);
        pool.on_request(&mut accounts[0], IDLE_CREDIT_TIMEOUT + 1, to_units(1 << 20));
        unused_after_serving(&mut pool, &mut accounts, IDLE_CREDIT_TIMEOUT + 1);
        assert!(pool.announce(&mut accounts[0]) > before);
    }

    #[test]
    fn a_request_is_answered_even_with_nothing_new() {
        let (mut pool, mut accounts) = hungry(1);
        unused_after_serving(&mut pool, &mut accounts, 0);
        let grant = pool.announce(&mut accounts[0]);
        assert!(!pool.must_announce(&accounts[0]));
        pool.on_request(&mut accounts[0], 1, to_units(1 << 20));
        assert!(pool.must_announce(&accounts[0]));
        assert_eq!(pool.announce(&mut accounts[0]), grant);
    }
}
