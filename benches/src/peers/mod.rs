//! What we are measured against. Every peer uses our default hasher.

mod index;
mod locks;
mod stores;
mod tables;

pub use index::{Index, LockedIndex};
pub use locks::{Lock, Mutex, RwLock};
pub use stores::{KubeStore, OurCache, Store, TableStore};
pub use tables::{Dash, Locked, Papaya, Scc, Table};
