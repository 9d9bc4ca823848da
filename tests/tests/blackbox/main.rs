//! Tests of the real binaries through their public interfaces, one module a topic.

mod bad_input;
mod cluster;
mod crashes;
mod deliveries;
mod dev;
mod egress;
mod events;
mod faults;
mod harness;
mod lifecycle;
mod limits;
mod ordering;
mod outages;
mod outcomes;
mod pacing;
mod paging;
mod payloads;
mod postgres;
mod relay;
mod retention;
mod secrets;
mod startup;
mod subscriptions;
mod support;
