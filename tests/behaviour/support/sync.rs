//! Recording what handlers did, and blocking them.

use tokio::sync::watch;

/// A shared list that can be waited on.
#[derive(Clone, Debug)]
pub struct Log<T>(watch::Sender<Vec<T>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(watch::Sender::new(Vec::new()))
    }
}

impl<T: Clone> Log<T> {
    pub fn push(&self, item: T) {
        self.extend([item]);
    }

    pub fn extend(&self, items: impl IntoIterator<Item = T>) {
        self.0.send_modify(|all| all.extend(items));
    }

    pub fn all(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub fn count(&self, predicate: impl Fn(&T) -> bool) -> usize {
        self.0.borrow().iter().filter(|item| predicate(item)).count()
    }

    /// The list, once `predicate` is true of it.
    pub async fn wait_until(&self, predicate: impl Fn(&[T]) -> bool) -> Vec<T> {
        self.0.subscribe().wait_for(|all| predicate(all)).await.unwrap().clone()
    }

    pub async fn wait_for_length(&self, count: usize) -> Vec<T> {
        self.wait_until(|all| all.len() >= count).await
    }
}

/// Closed until it is opened.
#[derive(Clone, Debug, Default)]
pub struct Gate(Log<()>);

impl Gate {
    pub fn open(&self) {
        self.0.push(());
    }

    pub fn is_open(&self) -> bool {
        !self.0.all().is_empty()
    }

    pub async fn wait_until_open(&self) {
        self.0.wait_for_length(1).await;
    }
}
