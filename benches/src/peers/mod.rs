//! What we are measured against. Every peer that takes a hasher gets our default one.

mod index;
mod locks;
mod queues;
mod snapshots;
mod stores;
mod tables;
mod views;

pub use index::{Index, LockedIndex, Shared};
pub use locks::{Lock, Mutex, RwLock};
pub use queues::{LockedQueue, WorkQueue};
pub use snapshots::{Concread, Imbl};
pub use stores::{KubeStore, OurCache, Store, TableStore};
pub use tables::{Dash, Locked, Papaya, Scc, Table};
pub use views::{Addresses, ByHand, ByHandWithStore, CacheAlone, OurView, PodFeed, Recompute, View};
