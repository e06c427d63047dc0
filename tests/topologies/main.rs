//! Cluster, Sentinel, TLS and ACLs, through the public API and on real servers.

mod access;
mod acl;
mod failover;
mod load;
mod order;
mod replicas;
mod rollback;
mod scale;
mod support;
mod workload;
