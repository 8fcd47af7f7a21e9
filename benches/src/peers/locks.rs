//! std's mutex and parking_lot's read-write lock behind one interface.

/// std's.
pub type Mutex<T> = std::sync::Mutex<T>;
/// parking_lot's.
pub type RwLock<T> = parking_lot::RwLock<T>;

/// A lock around a `T`.
pub trait Lock<T>: Default + Send + Sync + 'static {
    /// Whether readers share it, which makes it worth checking under a read lock before writing.
    const HAS_SHARED_READS: bool;

    /// Looks at the value.
    fn reading<R>(&self, read: impl FnOnce(&T) -> R) -> R;
    /// Changes the value.
    fn writing<R>(&self, write: impl FnOnce(&mut T) -> R) -> R;
}

impl<T: Default + Send + 'static> Lock<T> for Mutex<T> {
    const HAS_SHARED_READS: bool = false;

    fn reading<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.lock().unwrap())
    }

    fn writing<R>(&self, write: impl FnOnce(&mut T) -> R) -> R {
        write(&mut self.lock().unwrap())
    }
}

impl<T: Default + Send + Sync + 'static> Lock<T> for RwLock<T> {
    const HAS_SHARED_READS: bool = true;

    fn reading<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.read())
    }

    fn writing<R>(&self, write: impl FnOnce(&mut T) -> R) -> R {
        write(&mut self.write())
    }
}
