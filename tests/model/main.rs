//! Each structure against a plain sequential model: on one thread by property tests, and on several
//! by checking recorded histories for linearizability.

mod batches;
mod demand;
mod derivations;
mod ledgers;
mod linearizability;
mod properties;
mod queues;
mod schedulers;
mod subjects;
mod tables;
