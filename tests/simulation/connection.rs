//! The simulated network, which delays, loses or repeats a call, or loses its reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use cuestream_actors::StoreError;
use cuestream_actors::store::StoreResult;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::config::{Mutation, StoreCall};
use super::environment::{Delay, Environment};

/// The lease in a round with faults. A stalled reply can take longer.
pub const SHORT_LEASE: Duration = Duration::from_millis(300);

/// One process's connection.
pub struct Connection {
    pub environment: Arc<Environment>,
    pub instance: usize,
    panic_count: AtomicU32,
    rng: Mutex<fastrand::Rng>,
    /// One call in this many may be delayed.
    delay_period: u8,
    is_disconnected: watch::Sender<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InjectedFault {
    RequestLost,
    ReplyLost,
    /// The caller times out, and the call runs afterwards.
    DelayedRequest,
}

/// The delays and the fault of one call.
#[derive(Clone, Copy, Debug)]
pub struct Transmission {
    request_delay: Delay,
    reply_delay: Delay,
    fault: Option<InjectedFault>,
    /// Whether an idempotent call is sent twice.
    pub is_duplicated: bool,
}

impl Transmission {
    /// Waits until the request reaches the store. Fails if it is lost.
    pub async fn wait_for_arrival(self) -> StoreResult<()> {
        self.request_delay.wait().await;
        if self.fault == Some(InjectedFault::RequestLost) {
            Err(create_timeout_error())
        } else {
            Ok(())
        }
    }
}

fn create_timeout_error() -> StoreError {
    StoreError::Interrupted("the reply timed out".into())
}

impl Connection {
    pub fn new(environment: &Arc<Environment>, instance: usize) -> Self {
        let mut rng = environment.fork_rng();
        let delay_period = rng.choice([1, 1, 8]).unwrap();
        Self {
            environment: environment.clone(),
            instance,
            panic_count: AtomicU32::new(0),
            delay_period,
            rng: Mutex::new(rng),
            is_disconnected: Default::default(),
        }
    }

    pub fn inject_panic(&self, call: StoreCall) {
        if let Some(Mutation::Panic(target, limit)) = self.environment.config.mutation
            && target == call
            && self.panic_count.fetch_add(1, Relaxed) < limit
        {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(format!("injected in {call:?}")));
        }
    }

    /// Fails all later calls; the process keeps running. Requests in flight still arrive.
    pub fn disconnect(&self) {
        self.is_disconnected.send_replace(true);
    }

    pub async fn wait_until_disconnected(&self) {
        self.is_disconnected
            .subscribe()
            .wait_for(|is_disconnected| *is_disconnected)
            .await
            .unwrap();
    }

    pub fn plan_transmission(&self) -> StoreResult<Transmission> {
        if *self.is_disconnected.borrow() {
            return Err(StoreError::Unreachable("the process is disconnected".into()));
        }
        let rng = &mut *self.rng.lock();
        let mut delay =
            || if rng.u8(..self.delay_period) == 0 { Delay::sample(rng) } else { Delay::Yields(0) };
        let (request_delay, reply_delay) = (delay(), delay());
        let mut transmission = Transmission {
            request_delay,
            reply_delay,
            fault: None,
            is_duplicated: rng.u8(..20) == 0,
        };
        if !self.environment.config.is_fault_free && !self.environment.is_draining() {
            match rng.u16(..1000) {
                0..5 => transmission.fault = Some(InjectedFault::RequestLost),
                5..20 => transmission.fault = Some(InjectedFault::ReplyLost),
                20..28 => {
                    transmission.fault = Some(InjectedFault::DelayedRequest);
                    transmission.request_delay =
                        Delay::Time(Duration::from_millis(rng.u64(1..120)));
                }
                28..30 => {
                    transmission.reply_delay = Delay::Time(SHORT_LEASE.mul_f64(0.5 + rng.f64()))
                }
                _ => {}
            }
        }
        Ok(transmission)
    }

    /// Returns the reply of a call that runs even if the caller is cancelled.
    pub async fn receive_reply<T>(
        &self,
        transmission: Transmission,
        call: tokio::task::JoinHandle<StoreResult<T>>,
    ) -> StoreResult<T> {
        let reply = async {
            if transmission.fault == Some(InjectedFault::DelayedRequest) {
                return Err(create_timeout_error());
            }
            let result = call.await.unwrap();
            transmission.reply_delay.wait().await;
            if transmission.fault.is_some() { Err(create_timeout_error()) } else { result }
        };
        tokio::select! {
            biased;
            () = self.wait_until_disconnected() => Err(create_timeout_error()),
            reply = reply => reply,
        }
    }

    /// Sends a call, with random delays and faults.
    pub async fn send<T: Send + 'static, F>(
        &self,
        call: impl FnOnce(Arc<Environment>, Transmission) -> F,
    ) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>> + Send + 'static,
    {
        let transmission = self.plan_transmission()?;
        let (call, guard) =
            (call(self.environment.clone(), transmission), self.environment.calls.enter());
        let call = tokio::spawn(async move {
            let _guard = guard;
            transmission.wait_for_arrival().await?;
            call.await
        });
        self.receive_reply(transmission, call).await
    }
}
