//! Each structure against a plain sequential model: on one thread by property tests, and on several
//! by checking recorded histories for linearizability.

mod batches;
mod demand;
mod derived;
mod elections;
mod ledgers;
mod linearizability;
#[path = "../support/manual.rs"]
mod manual;
#[path = "../support/mirror.rs"]
mod mirror;
mod properties;
mod queues;
mod schedulers;
#[path = "../support/shapes.rs"]
mod shapes;
mod subjects;
mod tables;
