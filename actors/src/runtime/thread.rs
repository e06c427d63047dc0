//! The threads that actors run on.
//!
//! One thread per process runs cuestream's own actors and connections, and never any user code,
//! so a handler that blocks cannot starve a lease. Handlers run on an app's [`Thread`]s.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tokio::sync::mpsc;

type Job = Box<dyn FnOnce() + Send>;

/// A thread with an actix system. It ends when its last handle is dropped.
#[derive(Clone, Debug)]
pub struct Thread {
    jobs: mpsc::UnboundedSender<Job>,
    tokio: tokio::runtime::Handle,
}

impl Thread {
    /// Starts a thread.
    ///
    /// # Panics
    /// If the operating system cannot provide a thread or a file descriptor, as tokio does.
    pub fn start(name: String) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("the operating system can run an event loop");
        let tokio = runtime.handle().clone();
        let runtime = std::cell::Cell::new(Some(runtime));
        let run_jobs = move || {
            let system = actix_rt::System::with_tokio_rt(|| {
                runtime.take().expect("the runtime is requested once")
            });
            system.block_on(async {
                while let Some(job) = queue.recv().await {
                    job();
                }
            });
        };
        std::thread::Builder::new()
            .name(name)
            .spawn(run_jobs)
            .expect("the operating system can start a thread");
        Self { jobs, tokio }
    }

    /// Builds a future on this thread and runs it there, where it may start actors.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        create_future: impl FnOnce() -> F + Send + 'static,
    ) {
        // The thread outlives its handles, so the job is always received.
        let _ = self
            .jobs
            .send(Box::new(move || drop(actix_rt::spawn(async { create_future().await }))));
    }

    /// A handle that does not keep the thread running.
    pub fn downgrade(&self) -> WeakThread {
        WeakThread(self.jobs.downgrade())
    }

    /// Runs a future on this thread, and cancels it if the caller stops waiting for it.
    pub async fn run_until_dropped<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let (task, output) = futures_util::FutureExt::remote_handle(future);
        self.tokio.spawn(task);
        output.await
    }

    /// Runs a future to completion on this thread, even if the caller stops waiting for it.
    pub async fn run<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> T {
        match self.tokio.spawn(future).await {
            Ok(output) => output,
            Err(error) => resume_unwind(error.into_panic()),
        }
    }
}

/// A [`Thread`] that may have ended.
#[derive(Clone, Debug)]
pub struct WeakThread(mpsc::WeakUnboundedSender<Job>);

impl WeakThread {
    /// Waits until the task that the thread is polling now has yielded.
    pub async fn wait_until_yielded(&self) {
        let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
        self.0.upgrade().map(|jobs| jobs.send(Box::new(|| drop(sender))));
        let _ = receiver.await;
    }
}

/// The thread of cuestream's own actors and connections.
pub fn shared() -> &'static Thread {
    static SHARED: LazyLock<Thread> = LazyLock::new(|| Thread::start("cuestream".into()));
    &SHARED
}
